//! Which model the user has named, and what clients will call it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use expert_arena::internal::typed;

use crate::hub::Name;
use crate::planning::server_flags::{self, HUB_MODEL, MODEL, ServerFlags};

/// Flags whose values are other GGUF files.
const COMPANIONS: [&str; 8] =
    ["-md", "--model-draft", "--spec-draft-model", "-mm", "--mmproj", "--lora", "--control-vector", "--model-vocoder"];

/// As in `--jinja MODEL`, where it could have been the flag's value.
fn place_of_stray_model(flags: &[String]) -> Option<usize> {
    let looks_like_model = |word: &String| word.ends_with(".gguf") || Name::in_argument(Path::new(word)).is_some();
    let is_model = |place: &usize| looks_like_model(&flags[*place]) && !COMPANIONS.contains(&flags[place - 1].as_str());
    let places: Vec<usize> = (1..flags.len()).filter(is_model).collect();
    if let [place] = places[..] { Some(place) } else { None }
}

/// A path or a name. It takes whatever named it out of `flags`.
pub(super) fn take(positional: Option<&Path>, flags: &mut Vec<String>) -> Result<PathBuf> {
    let in_words = [MODEL, HUB_MODEL].map(|names| server_flags::take(flags, names));
    let mut named: Vec<PathBuf> = in_words.iter().flatten().map(|text| typed::path(Path::new(text))).collect();
    named.extend(positional.map(Path::to_owned));
    if let [one, another, ..] = &named[..] {
        bail!("both {} and {} are named as the model: for several, use --models-dir", one.display(), another.display());
    }
    if let Some(model) = named.pop() {
        ensure!(!model.is_dir(), "{} is a folder: to serve the models in it, use --models-dir", model.display());
        return Ok(model);
    }
    let stray = place_of_stray_model(flags).map(|place| flags.remove(place));
    let from_variable = || [MODEL, HUB_MODEL].iter().find_map(|names| ServerFlags::default().given(names));
    let model = stray.or_else(from_variable).context("name a model first, as in `expert-arena serve MODEL.gguf`")?;
    Ok(typed::path(Path::new(&model)))
}

/// A file's name, with no folder and no shard's number.
pub(super) fn alias(model: &Path) -> String {
    if let Some(name) = Name::in_argument(model) {
        return name.to_string();
    }
    let file = model.file_name().unwrap_or_default().to_string_lossy();
    let stem = file.strip_suffix(".gguf").unwrap_or(&file);
    let is_number = |word: &str| word.len() == 5 && word.bytes().all(|byte| byte.is_ascii_digit());
    let name = match stem.rsplitn(4, '-').collect::<Vec<_>>()[..] {
        [count, "of", number, name] if is_number(count) && is_number(number) => name,
        _ => stem,
    };
    // The server takes a comma to part two names.
    name.replace(',', "-")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn taken(positional: Option<&str>, line: &str) -> Result<(PathBuf, String)> {
        let mut flags: Vec<String> = line.split(' ').map(String::from).collect();
        Ok((take(positional.map(Path::new), &mut flags)?, flags.join(" ")))
    }

    #[test]
    fn the_model_is_found_however_it_is_named() {
        for (line, rest) in [("-c 9 -m m.gguf", "-c 9"), ("--jinja m.gguf -md d.gguf", "--jinja -md d.gguf")] {
            assert_eq!(taken(None, line).unwrap(), ("m.gguf".into(), rest.to_owned()));
        }
        assert!(taken(Some("m.gguf"), "-hf a/b").unwrap_err().to_string().contains("both"));
        assert!(taken(None, "--mmproj p.gguf").is_err());
    }

    #[test]
    fn a_models_name_is_not_its_path() {
        let names = ["/a/b/Big-Q4_K_M-00002-of-00007.gguf", "./x,y.gguf", "owner/name:Q8_0"].map(Path::new).map(alias);
        assert_eq!(names, ["Big-Q4_K_M", "x-y", "owner/name:Q8_0"]);
    }
}
