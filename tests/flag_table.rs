//! Holds the manual, the command, the wheel and the checks to the one table of flags.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use expert_arena::internal::settings::{FLAGS, Flag, Hosts};

/// A flag's heading, its default, and whether the plug-in takes it.
type Rows = BTreeMap<String, (String, String)>;

fn heading(flag: &Flag) -> String {
    match (flag.negation(), flag.value_hint()) {
        (Some(_), _) => flag.name.replacen("--", "--[no-]", 1),
        (None, Some(hint)) => format!("{} {hint}", flag.name),
        (None, None) => flag.name.to_owned(),
    }
}

#[test]
fn the_manual_has_every_flag_with_its_default_and_its_hosts() {
    let mut defined = Rows::new();
    for flag in FLAGS {
        let in_plugin = match flag.hosts {
            Hosts::Both => "yes",
            Hosts::Patched => "no",
            Hosts::Plugin => "only",
        };
        defined.insert(heading(flag), (flag.default_text().to_owned(), in_plugin.to_owned()));
    }
    let mut documented = Rows::new();
    for row in fs::read_to_string("docs/flags.md").unwrap().lines().filter_map(|line| line.strip_prefix("| `")) {
        let (heading, rest) = row.split_once("` |").unwrap();
        let cells: Vec<&str> = rest.split('|').map(str::trim).collect();
        documented.insert(heading.replace("\\|", "|"), (cells[0].to_owned(), cells[1].to_owned()));
    }
    assert_eq!(documented, defined);
}

/// The words in `text` that have the form of one of our flags or variables. A word that ends in a joint is a prefix.
fn names_in(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-' && letter != '_');
    let starts = ["--expert-cache", "--no-expert-cache", "LLAMA_ARG_EXPERT_CACHE"];
    words.filter(move |word| starts.iter().any(|start| word.starts_with(start)) && !word.ends_with(['-', '_']))
}

#[test]
fn nothing_that_we_ship_names_a_flag_that_does_not_exist() {
    let spellings = FLAGS.iter().flat_map(|flag| [Some(flag.name.to_owned()), flag.negation(), flag.variable()]);
    let known: BTreeSet<String> = spellings.flatten().collect();
    let mut checked = 0;
    for place in ["README.md", "ci", "docs", "patches", "python", "src"] {
        for file in walkdir::WalkDir::new(place).into_iter().map(|entry| entry.unwrap().into_path()) {
            // Unit tests misspell flags on purpose.
            if file.ends_with("tests.rs") {
                continue;
            }
            let text = fs::read_to_string(&file).unwrap_or_default();
            for name in names_in(text.split("#[cfg(test)]\nmod tests {").next().unwrap()) {
                assert!(known.contains(name), "{} names {name}", file.display());
                checked += 1;
            }
        }
    }
    assert!(checked > FLAGS.len());
}
