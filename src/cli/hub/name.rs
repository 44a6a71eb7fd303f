//! A model's name on Hugging Face.

use std::fmt;
use std::path::Path;

/// `OWNER/NAME`, or `OWNER/NAME:QUANT`.
#[derive(Clone)]
pub(crate) struct Name {
    pub repository: String,
    pub quantisation: Option<String>,
}

fn is_word(word: &str) -> bool {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    word.starts_with(char::is_alphanumeric) && word.chars().all(is_allowed)
}

impl Name {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        // As a browser's address bar and Ollama's instructions give it.
        let sites = ["https://huggingface.co/", "huggingface.co/", "hf.co/"];
        let text = text.trim();
        let text = sites.iter().find_map(|site| text.strip_prefix(site)).unwrap_or(text);
        let (repository, quantisation) = text.split_once(':').map_or((text, None), |(left, right)| (left, Some(right)));
        let (owner, model) = repository.split_once('/')?;
        let is_name = !text.ends_with(".gguf") && is_word(owner) && is_word(model) && quantisation.is_none_or(is_word);
        is_name.then(|| Self { repository: repository.to_owned(), quantisation: quantisation.map(String::from) })
    }

    /// `None` if the user meant a file.
    pub(crate) fn in_argument(model: &Path) -> Option<Self> {
        if model.exists() { None } else { Self::parse(model.to_str()?) }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.quantisation {
            Some(quantisation) => write!(formatter, "{}:{quantisation}", self.repository),
            None => write!(formatter, "{}", self.repository),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_told_from_a_path() {
        for typed in
            ["a/b-GGUF:Q8_0", " a/b-GGUF:Q8_0\r", "hf.co/a/b-GGUF:Q8_0", "https://huggingface.co/a/b-GGUF:Q8_0"]
        {
            assert_eq!(Name::parse(typed).unwrap().to_string(), "a/b-GGUF:Q8_0");
        }
        for path in ["model", "models/m.gguf", "../m", "/a/b", "a/b/c", "a/..", "a/b:", "a/b?c"] {
            assert!(Name::parse(path).is_none(), "{path}");
        }
    }
}
