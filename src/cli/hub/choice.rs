//! Which of a repository's files a name means, by the rules of llama.cpp's `-hf`.

use anyhow::{Result, bail};

use super::name::Name;

/// Tried in this order when a name has no quantisation. Failing them, the first model is taken.
pub(super) const USUAL: [&str; 2] = ["Q4_K_M", "Q8_0"];
/// GGUF files with one of these in their name go with a model, and are not one.
const COMPANIONS: [&str; 6] = ["mmproj", "imatrix", "mtp-", "dflash-", "eagle3-", "dspark-"];

/// One model: a file, or all of its shards in order.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Model {
    pub files: Vec<String>,
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_model(path: &str) -> bool {
    path.ends_with(".gguf") && !COMPANIONS.iter().any(|word| file_name(path).contains(word))
}

/// The three parts of `STEM-00001-of-00003.gguf`.
fn as_shard(path: &str) -> Option<(&str, u32, u32)> {
    let five_digits = |text: &str| text.parse().ok().filter(|_| text.len() == 5);
    let (rest, count) = path.strip_suffix(".gguf")?.rsplit_once("-of-")?;
    let (stem, number) = rest.rsplit_once('-')?;
    Some((stem, five_digits(number)?, five_digits(count)?))
}

/// Those that have all their shards, in the order of `paths`.
pub(crate) fn models_in(paths: &[String]) -> Vec<Model> {
    let mut models = Vec::new();
    for path in paths.iter().filter(|path| is_model(path)) {
        let files: Vec<String> = match as_shard(path) {
            None => vec![path.clone()],
            Some((stem, 1, count @ 1..)) => {
                (1..=count).map(|number| format!("{stem}-{number:05}-of-{count:05}.gguf")).collect()
            }
            Some(_) => continue,
        };
        if files.iter().all(|file| paths.contains(file)) {
            models.push(Model { files });
        }
    }
    models
}

/// As `models_in`, with a warning for those that were cut into pieces, as in `m.gguf.part1of2`. Those are no shards.
pub(super) fn models_on_offer(paths: &[String]) -> Vec<Model> {
    let cut: Vec<&str> = paths.iter().filter_map(|path| Some(path.split_once(".gguf.part1of")?.0)).collect();
    if !cut.is_empty() {
        eprintln!(
            "warning: these are left out, as they come in pieces that you must download and join yourself: {}",
            cut.join(", ")
        );
    }
    models_in(paths)
}

pub(crate) fn choose<'a>(models: &'a [Model], quantisation: Option<&str>) -> Option<&'a Model> {
    let with_tag = |tag: &str| models.iter().find(|model| model.has_tag(tag));
    match quantisation {
        Some(tag) => with_tag(tag),
        None => USUAL.into_iter().find_map(with_tag).or(models.first()),
    }
}

/// As `choose`, with an error that lists what there is.
pub(super) fn require<'a>(models: &'a [Model], name: &Name) -> Result<&'a Model> {
    if let Some(model) = choose(models, name.quantisation.as_deref()) {
        return Ok(model);
    }
    if models.is_empty() {
        bail!("{} has no GGUF model. Look for a repository whose name ends in -GGUF", name.repository);
    }
    let tags: Vec<String> = models.iter().map(|model| model.tag_among(models)).collect();
    bail!("there is no {name}. After the colon, give one of these: {}", tags.join(", "))
}

impl Model {
    fn has_tag(&self, tag: &str) -> bool {
        let path = format!("/{}", self.files[0].to_uppercase());
        let tag = tag.to_uppercase();
        let is_between = |start: char, end: char| path.contains(&format!("{start}{tag}{end}"));
        ['-', '.', '/'].into_iter().any(|start| is_between(start, '.') || is_between(start, '-'))
    }

    /// The shortest ending of its name that looks like a quantisation, and chooses it from `all`.
    pub(crate) fn tag_among(&self, all: &[Model]) -> String {
        let name = file_name(&self.files[0]);
        let stem = as_shard(name).map_or(name.trim_end_matches(".gguf"), |(stem, ..)| stem);
        let mut endings = stem.rmatch_indices(['-', '.']).map(|(at, _)| &stem[at + 1..]);
        let is_own =
            |tag: &&str| tag.contains(|letter: char| letter.is_ascii_digit()) && choose(all, Some(tag)) == Some(self);
        endings.find(is_own).unwrap_or(stem).to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn models(paths: &[&str]) -> Vec<Model> {
        models_in(&paths.iter().map(ToString::to_string).collect::<Vec<_>>())
    }

    #[test]
    fn a_draft_head_or_a_projector_is_never_the_model() {
        let shards = ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"];
        let all = models(&["mmproj-Q8_0.gguf", "model-mtp-Q8_0.gguf", shards[1], shards[0], "README.md"]);
        assert_eq!(all.len(), 1);
        assert_eq!(choose(&all, None).unwrap().files, shards);
    }

    #[test]
    fn a_tag_is_found_anywhere_in_any_case_but_not_as_the_start_of_another() {
        let all = models(&["M-Q2_K_L.gguf", "M-Q2_K.gguf", "Model-Q4_K_M-imat.gguf"]);
        assert_eq!(choose(&all, Some("q4_k_m")), Some(&all[2]));
        assert_eq!(choose(&all, Some("Q2_K")), Some(&all[1]));
        assert_eq!(choose(&all, Some("Q8_0")), None);
        assert_eq!(choose(&all, None), Some(&all[2]));
        assert_eq!(choose(&all[..2], None), Some(&all[0]));
    }

    #[test]
    fn a_tag_is_not_the_end_of_another() {
        let all = models(&["m-BF16.gguf", "m-F16.gguf"]);
        assert_eq!(choose(&all, Some("F16")), Some(&all[1]));
    }

    #[test]
    fn a_model_that_lacks_a_shard_is_not_there() {
        assert_eq!(models(&["m-00001-of-00003.gguf", "m-00003-of-00003.gguf", "n-00001-of-00000.gguf"]), []);
    }

    #[test]
    fn each_models_tag_chooses_it() {
        let all =
            models(&["m.Q4_0.gguf", "m-UD-Q4_0.gguf", "m-Q6_K-imat.gguf", "x/m-F16-00001-of-00001.gguf", "z.gguf"]);
        let tags: Vec<String> = all.iter().map(|model| model.tag_among(&all)).collect();
        assert_eq!(tags, ["Q4_0", "UD-Q4_0", "Q6_K-imat", "F16", "z"]);
    }
}
