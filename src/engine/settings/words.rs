//! The flags on the command line of a host that does not know them, and in its variables.

use std::collections::BTreeMap;
use std::ffi::OsString;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::chosen::{KernelChoice, Settings};
use super::flag::{Flag, Hosts, Kind};
use super::table::FLAGS;

const NEEDS_THE_PATCHED_HOST: &str = "needs the patched llama.cpp, which `expert-arena setup` builds";

/// One word of a command line, as llama.cpp would read it.
struct Word<'a> {
    /// `None` if it is misspelt.
    flag: Option<&'static Flag>,
    is_negated: bool,
    after_equals: Option<&'a str>,
}

impl<'a> Word<'a> {
    /// `None` unless it is meant for the cache.
    fn read(word: &'a str) -> Option<Self> {
        let (typed, after_equals) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
        let typed = typed.replace('_', "-");
        let flag = FLAGS.iter().find(|flag| flag.name == typed || flag.negation().as_ref() == Some(&typed));
        let is_ours = flag.is_some() || typed.replacen("--no-", "--", 1).starts_with("--expert-cache");
        is_ours.then_some(Self { flag, is_negated: typed.starts_with("--no-"), after_equals })
    }

    fn takes_next_word(&self) -> bool {
        self.after_equals.is_none() && self.flag.is_some_and(|flag| flag.value_hint().is_some())
    }

    fn value(&self, flag: &Flag, next_word: Option<&'a str>) -> Result<&'a str> {
        if flag.value_hint().is_some() {
            return self.after_equals.or(next_word).context("expected a value");
        }
        ensure!(self.after_equals.is_none(), "it takes no value");
        Ok(if self.is_negated { "off" } else { "on" })
    }
}

/// Removes the cache's flags from a host's arguments, and returns them.
pub fn take_flags(arguments: &mut Vec<OsString>) -> Result<Vec<String>> {
    let mut ours = Vec::new();
    let mut words = std::mem::take(arguments).into_iter();
    while let Some(word) = words.next() {
        let Some(takes_next_word) = Word::read(&word.to_string_lossy()).map(|read| read.takes_next_word()) else {
            arguments.push(word);
            continue;
        };
        ours.push(word);
        if takes_next_word {
            ours.extend(words.next());
        }
    }
    ours.into_iter().map(|word| word.into_string().map_err(|word| anyhow!("{word:?} is not UTF-8"))).collect()
}

/// The word that a variable's value stands for.
fn word_for(flag: &Flag, variable: &str, value: &str) -> Result<String> {
    let Some(negation) = flag.negation() else { return Ok(format!("{}={value}", flag.name)) };
    // These are llama.cpp's own.
    match value.trim().to_lowercase().as_str() {
        "0" | "false" | "off" | "disabled" => Ok(negation),
        "1" | "true" | "on" | "enabled" => Ok(flag.name.to_owned()),
        _ => bail!("{variable}: expected on or off, got {value:?}"),
    }
}

/// The plug-in's flags, as words.
pub struct PluginFlags(pub Vec<String>);

impl PluginFlags {
    /// Adds what the variables say, except where a flag has said otherwise.
    pub fn with_variables(self) -> Result<Self> {
        let typed: Vec<&str> = self.0.iter().filter_map(|word| Some(Word::read(word)?.flag?.name)).collect();
        let mut words = Vec::new();
        for flag in FLAGS.iter().filter(|flag| !typed.contains(&flag.name)) {
            let Some(variable) = flag.variable() else { continue };
            if let Ok(value) = std::env::var(&variable) {
                words.push(word_for(flag, &variable, &value)?);
            }
        }
        words.extend(self.0);
        Ok(Self(words))
    }

    /// Also gives warnings about values that were probably meant otherwise.
    pub fn read(&self) -> Result<(Settings, Vec<String>)> {
        let mut chosen = Settings { is_enabled: true, ..Settings::new() };
        let mut doubts = Vec::new();
        let mut lines = BTreeMap::<&str, Vec<&str>>::new();
        let mut words = self.0.iter().map(String::as_str);
        while let Some(text) = words.next() {
            let unknown = || format!("{text}: there is no such flag");
            let word = Word::read(text).with_context(unknown)?;
            let flag = word.flag.with_context(unknown)?;
            let next_word = if word.takes_next_word() { words.next() } else { None };
            let value = word.value(flag, next_word).with_context(|| text.to_owned())?;
            if flag.hosts == Hosts::Patched {
                // The plug-in has none of these, so turning one off is no mistake.
                let is_off = value == "off" && !matches!(flag.kind, Kind::Version);
                ensure!(is_off, "{text}: this flag {NEEDS_THE_PATCHED_HOST}");
                continue;
            }
            let values = lines.entry(flag.name).or_default();
            if !flag.adds_up() {
                values.clear();
            }
            values.push(value);
            doubts.extend(flag.apply(&mut chosen, values.join("\n").as_bytes()).with_context(|| text.to_owned())?);
        }
        ensure!(chosen.kernel != KernelChoice::Fast, "--expert-cache-kernel: fast {NEEDS_THE_PATCHED_HOST}");
        chosen.check()?;
        Ok((chosen, doubts))
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn our_flags_are_taken_with_their_values_and_the_hosts_are_left() {
        let line = "-m a.gguf --expert-cache-l2-mib 8G -c 5 --no-expert_cache-warm --expert-cache-ssd=/x --port 1 \
                    --expert-cache-ssd /y";
        let mut words = line.split(' ').map(OsString::from).collect();
        let ours = take_flags(&mut words).unwrap();
        assert_eq!(words, ["-m", "a.gguf", "-c", "5", "--port", "1"]);
        let (chosen, _) = PluginFlags(ours).read().unwrap();
        assert_eq!((chosen.l2_size.of_ram(), chosen.has_warm_profile), (Some(8 << 30), false));
        assert_eq!(chosen.ssd_directories, ["/x", "/y"].map(Path::new));
    }

    #[test]
    fn a_mistake_is_named_with_its_flag() {
        for (line, cause) in [
            ("--expert-cache-l2-mib", "expected a value"),
            ("--expert-cache-warm=1", "takes no value"),
            ("--expert-cache-nothing", "no such flag"),
            ("--expert-cache-l1-k 8", "needs the patched"),
            ("--expert-cache-kernel fast", "needs the patched"),
            ("--expert-cache-listen 192.0.2.1:80", "not a loopback"),
            ("--expert-cache-ssd-mib 1G", "needs a directory"),
        ] {
            let words: Vec<String> = line.split(' ').map(String::from).collect();
            let message = format!("{:#}", PluginFlags(words.clone()).read().unwrap_err());
            assert!(message.contains(cause) && message.contains(&words[0]), "{message}");
        }
    }
}
