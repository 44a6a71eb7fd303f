//! The patched host's flags, as far as the plug-in has them. tests/llama/test_plugin_launch.py holds the two lists equal.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::settings::Settings;
use crate::kernels::Mode;
use crate::tier::ssd::MAX_SSD_DIRECTORIES;
use crate::typed::{self, Size};

const MAX_SECONDS: u64 = 86400;
const SSD: &str = "--expert-cache-ssd";

const NEEDING_THE_PATCHED_HOST: [&str; 17] = [
    "--expert-cache-prompts-max-age",
    "--expert-cache-allow-varying",
    "--expert-cache-l1-mib",
    "--expert-cache-l1-k",
    "--expert-cache-l1-policy",
    "--expert-cache-exchange-r",
    "--expert-cache-elevator-p",
    "--admit-k-cold",
    "--demote-k-hot",
    "--expert-cache-prefill",
    "--expert-cache-pin",
    "--expert-cache-roll",
    "--expert-cache-prompts",
    "--expert-cache-prompts-mib",
    "--expert-cache-control",
    "--expert-cache-one-pass",
    "--expert-cache-trace",
];

enum Effect {
    /// `--no-` in front of the name turns it off.
    Switch(fn(&mut Settings) -> &mut bool),
    Value(fn(&mut Settings, &str) -> Result<()>),
}

const FLAGS: [(&str, Effect); 18] = [
    ("--expert-cache", Effect::Switch(|chosen| &mut chosen.is_enabled)),
    ("--expert-cache-elastic", Effect::Switch(|chosen| &mut chosen.arena.elastic)),
    ("--expert-cache-deferred-wait", Effect::Switch(|chosen| &mut chosen.arena.deferred_wait)),
    ("--expert-cache-prefetch", Effect::Switch(|chosen| &mut chosen.arena.prefetch)),
    ("--expert-cache-warm", Effect::Switch(|chosen| &mut chosen.has_warm_profile)),
    ("--expert-cache-allow-holes", Effect::Switch(|chosen| &mut chosen.allows_holes)),
    ("--expert-cache-memory-report", Effect::Switch(|chosen| &mut chosen.has_memory_report)),
    ("--expert-cache-route-stats", Effect::Switch(|chosen| &mut chosen.has_route_stats)),
    ("--expert-cache-l2-mib", Effect::Value(|chosen, text| set(&mut chosen.arena.budget_bytes, ram(text)))),
    ("--expert-cache-available-mib", Effect::Value(|chosen, text| set(&mut chosen.arena.available_bytes, ram(text)))),
    ("--expert-cache-l2-policy", Effect::Value(|chosen, text| set(&mut chosen.arena.policy, Ok(text.parse()?)))),
    ("--expert-cache-stall-timeout", Effect::Value(|chosen, text| set(&mut chosen.arena.stall_timeout, seconds(text)))),
    ("--expert-cache-kernel", Effect::Value(|chosen, text| set(&mut chosen.kernels, kernels(text)))),
    ("--expert-cache-listen", Effect::Value(|chosen, text| set(&mut chosen.listen, loopback(text).map(Some)))),
    (SSD, Effect::Value(add_ssd_directories)),
    ("--expert-cache-ssd-mib", Effect::Value(|chosen, text| set(&mut chosen.ssd_size, size(text)))),
    ("--expert-cache-ssd-mode", Effect::Value(|chosen, text| set(&mut chosen.ssd.inclusive, is_inclusive(text)))),
    (
        "--expert-cache-ssd-park-timeout",
        Effect::Value(|chosen, text| set(&mut chosen.arena.park_timeout, seconds(text).map(Some))),
    ),
];

fn set<T>(field: &mut T, value: Result<T>) -> Result<()> {
    *field = value?;
    Ok(())
}

fn whole_number(text: &str, most: u64) -> Option<u64> {
    text.trim().parse().ok().filter(|number| (1..=most).contains(number))
}

fn size(text: &str) -> Result<Size> {
    Ok(text.parse()?)
}

fn ram(text: &str) -> Result<Option<u64>> {
    size(text).map(Size::of_ram)
}

fn seconds(text: &str) -> Result<Duration> {
    let expected = || format!("expected a whole number of seconds from 1 to {MAX_SECONDS}, got {text:?}");
    whole_number(text, MAX_SECONDS).map(Duration::from_secs).with_context(expected)
}

fn kernels(text: &str) -> Result<&'static [Mode]> {
    match text.trim().to_lowercase().as_str() {
        "auto" => Ok(Settings::default().kernels),
        "baseline" => Ok(&[]),
        "hoisted" => Ok(&[Mode::Hoisted]),
        "vnni" => Ok(&[Mode::Vnni]),
        "fast" => Err(needs_the_patched_host("fast")),
        _ => bail!("unknown kernel {text:?}: expected one of auto, baseline, hoisted, vnni"),
    }
}

fn is_inclusive(text: &str) -> Result<bool> {
    match text.trim().to_lowercase().as_str() {
        "exclusive" => Ok(false),
        "inclusive" => Ok(true),
        _ => bail!("expected exclusive or inclusive, got {text:?}"),
    }
}

fn loopback(text: &str) -> Result<SocketAddr> {
    let text = text.trim();
    let address = match text.trim_start_matches("localhost:").parse::<u16>() {
        Ok(port) => SocketAddr::from((Ipv4Addr::LOCALHOST, port)),
        Err(_) => text.parse().ok().with_context(|| format!("expected PORT or ADDRESS:PORT, got {text:?}"))?,
    };
    ensure!(address.ip().is_loopback(), "{address} is not a loopback address, and this server has no key");
    ensure!(address.port() != 0, "expected a port from 1 to 65535");
    Ok(address)
}

/// A variable has one on each line.
fn add_ssd_directories(chosen: &mut Settings, text: &str) -> Result<()> {
    for directory in text.split('\n') {
        ensure!(!directory.is_empty(), "expected a directory");
        chosen.ssd_directories.push(typed::path(directory.as_ref()));
    }
    let count = chosen.ssd_directories.len();
    ensure!(count <= MAX_SSD_DIRECTORIES, "it was given {count} directories: the limit is {MAX_SSD_DIRECTORIES}");
    Ok(())
}

fn needs_the_patched_host(what: &str) -> anyhow::Error {
    anyhow!("{what} needs the patched llama.cpp, which `expert-arena setup` builds")
}

/// A flag as llama.cpp reads it.
struct Typed {
    name: String,
    is_negated: bool,
    /// What followed an equals sign.
    value: Option<String>,
}

impl Typed {
    /// `None` unless it is meant for the cache.
    fn read(word: &str) -> Option<Self> {
        let (name, value) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value.to_owned())));
        let name = name.replace('_', "-");
        let negated = name.strip_prefix("--no-").map(|rest| format!("--{rest}"));
        let typed = Self { is_negated: negated.is_some(), name: negated.unwrap_or(name), value };
        let is_ours = typed.name.starts_with("--expert-cache") || NEEDING_THE_PATCHED_HOST.contains(&&*typed.name);
        is_ours.then_some(typed)
    }

    fn effect(&self) -> Option<&'static Effect> {
        FLAGS.iter().find(|(name, _)| *name == self.name).map(|(_, effect)| effect)
    }

    fn apply<'a>(&self, chosen: &mut Settings, later_words: &mut impl Iterator<Item = &'a String>) -> Result<()> {
        match self.effect() {
            Some(Effect::Switch(field)) => {
                ensure!(self.value.is_none(), "it takes no value");
                set(field(chosen), Ok(!self.is_negated))
            }
            Some(Effect::Value(apply)) if !self.is_negated => {
                let text = self.value.as_ref().or_else(|| later_words.next()).context("expected a value")?;
                if self.name.ends_with("-mib") && size(text)?.is_doubtful() {
                    chosen.doubts.push(format!("{} {text}: {}", self.name, typed::DOUBT.to_string_lossy()));
                }
                apply(chosen, text)
            }
            _ if !NEEDING_THE_PATCHED_HOST.contains(&&*self.name) => bail!("there is no such flag"),
            // It is off as it is.
            _ if self.is_negated => Ok(()),
            _ => Err(needs_the_patched_host("this flag")),
        }
    }
}

impl Settings {
    pub fn from_flags(words: &[String]) -> Result<Self> {
        let mut chosen = Self::default();
        let mut flag_of_ssd = None;
        let mut words = words.iter();
        while let Some(word) = words.next() {
            let typed = Typed::read(word).with_context(|| format!("{word}: there is no such flag"))?;
            typed.apply(&mut chosen, &mut words).with_context(|| word.clone())?;
            if typed.name.starts_with(SSD) {
                flag_of_ssd = Some(typed.name);
            }
        }
        if let Some(flag) = flag_of_ssd {
            ensure!(!chosen.ssd_directories.is_empty(), "{flag} needs a directory: add {SSD} DIR");
        }
        Ok(chosen)
    }
}

/// Removes the cache's flags from a host's arguments, and returns them.
pub fn take_flags(arguments: &mut Vec<OsString>) -> Result<Vec<String>> {
    let mut ours = Vec::new();
    let mut words = std::mem::take(arguments).into_iter();
    while let Some(word) = words.next() {
        let Some(typed) = Typed::read(&word.to_string_lossy()) else {
            arguments.push(word);
            continue;
        };
        ours.push(word);
        if matches!(typed.effect(), Some(Effect::Value(_))) && typed.value.is_none() {
            ours.extend(words.next());
        }
    }
    ours.into_iter().map(|word| word.into_string().map_err(|word| anyhow!("{word:?} is not UTF-8"))).collect()
}

/// Each variable that stands for one of the flags, with that flag.
pub fn flags_in_environment() -> Result<Vec<(String, String)>> {
    let mut found = Vec::new();
    for name in FLAGS.iter().map(|(name, _)| *name).chain(NEEDING_THE_PATCHED_HOST) {
        let bare = name.trim_start_matches('-');
        let variable = format!("LLAMA_ARG_{}", bare.replace('-', "_").to_uppercase());
        let Ok(value) = std::env::var(&variable) else { continue };
        let effect = Typed::read(name).and_then(|typed| typed.effect());
        let flag = match (effect, value.trim().to_lowercase().as_str()) {
            (Some(Effect::Value(_)), _) => format!("{name}={value}"),
            (_, "0" | "false" | "off" | "disabled") => format!("--no-{bare}"),
            (None, _) | (_, "1" | "true" | "on" | "enabled") => name.to_owned(),
            _ => bail!("{variable}: expected on or off, got {value:?}"),
        };
        found.push((variable, flag));
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(line: &str) -> Result<Settings> {
        Settings::from_flags(&line.split(' ').map(String::from).collect::<Vec<_>>())
    }

    #[test]
    fn our_flags_are_taken_with_their_values_and_the_hosts_are_left() {
        let line = "-m a.gguf --expert-cache-l2-mib 8G -c 5 --no-expert_cache-warm --expert-cache-ssd=/x --port 1";
        let mut words = line.split(' ').map(OsString::from).collect();
        let ours = take_flags(&mut words).unwrap();
        assert_eq!(words, ["-m", "a.gguf", "-c", "5", "--port", "1"]);
        let chosen = Settings::from_flags(&ours).unwrap();
        assert_eq!((chosen.arena.budget_bytes, chosen.has_warm_profile), (Some(8 << 30), false));
        assert_eq!(chosen.ssd_directories, [std::path::Path::new("/x")]);
    }

    #[test]
    fn a_mistake_is_named_with_its_flag() {
        for (line, cause) in [
            ("--expert-cache-l2-mib", "expected a value"),
            ("--expert-cache-warm=1", "takes no value"),
            ("--expert-cache-nothing", "no such flag"),
            ("--expert-cache-l1-k", "needs the patched"),
            ("--expert-cache-listen 192.0.2.1:80", "not a loopback"),
            ("--expert-cache-ssd-mib 1G", "needs a directory"),
        ] {
            let message = format!("{:#}", settings(line).err().unwrap());
            assert!(message.contains(cause) && message.contains(line.split(' ').next().unwrap()), "{message}");
        }
    }
}
