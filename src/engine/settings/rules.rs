//! Which flags go together.

use anyhow::{Result, ensure};

use super::chosen::Settings;
use super::flag::{Flag, Needs};
use super::table::FLAGS;
use crate::telemetry::Log;

const NEEDS_L1: &str = "needs an L1: add --expert-cache-l1-k or --expert-cache-l1-mib";

impl Settings {
    fn given_flags(&self) -> impl Iterator<Item = &'static Flag> {
        FLAGS.iter().filter(|flag| self.given.contains(&flag.name))
    }

    /// Fails with the first rule that the flags break.
    pub(crate) fn check(&self) -> Result<()> {
        let has_two_sizes = self.resident_slots.is_some() && self.l1_size.is_some();
        ensure!(!has_two_sizes, "--expert-cache-l1-k and --expert-cache-l1-mib both set L1's size: give one");
        for Flag { name, needs, .. } in self.given_flags() {
            match needs {
                Needs::L1 => ensure!(self.has_l1(), "{name} {NEEDS_L1}"),
                Needs::SsdDirectory => {
                    ensure!(!self.ssd_directories.is_empty(), "{name} needs a directory: add --expert-cache-ssd DIR");
                }
                Needs::PromptsDirectory => {
                    ensure!(
                        self.prompts_directory.is_some(),
                        "{name} needs a directory: add --expert-cache-prompts DIR"
                    );
                }
                Needs::Nothing | Needs::L1ToMatter => {}
            }
        }
        ensure!(self.has_l2 || self.has_l1(), "--expert-cache-l2-mib 0 {NEEDS_L1}");
        ensure!(
            self.has_l2 || !self.demotes,
            "--demote-k-hot on moves experts into L2, so --expert-cache-l2-mib cannot be 0"
        );
        Ok(())
    }

    pub(crate) fn check_model(&self, architecture: &str, has_device: bool) -> Result<()> {
        const NEEDS_DEVICE: &str = "needs a device, and there is none (see --list-devices and --rpc)";
        let can_roll = architecture == "deepseek4";
        ensure!(
            can_roll || !self.rolls_front,
            "--expert-cache-roll deepseek4 needs a deepseek4 model, and this is {architecture}"
        );
        ensure!(has_device || !self.has_l1(), "L1 {NEEDS_DEVICE}");
        ensure!(has_device || !self.rolls_front, "--expert-cache-roll {NEEDS_DEVICE}");
        Ok(())
    }

    pub(crate) fn warn_of_idle_flags(&self, log: &Log) {
        for Flag { name, needs, .. } in self.given_flags() {
            if !self.is_enabled {
                log.warn(&format!("{name} has no effect without --expert-cache"));
            } else if *needs == Needs::L1ToMatter && !self.has_l1() {
                log.warn(&format!("{name} has no effect without an L1"));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arena::Config;

    /// Pairs of a flag's last words and its value.
    fn settings(line: &str) -> Settings {
        let mut chosen = Settings::new();
        let words: Vec<&str> = line.split(' ').collect();
        for [ending, value] in words.as_chunks().0 {
            let flag = FLAGS.iter().find(|flag| flag.name.ends_with(ending)).unwrap();
            flag.apply(&mut chosen, value.as_bytes()).unwrap();
        }
        chosen
    }

    #[test]
    fn each_rule_names_its_flag() {
        for (line, cause) in [
            ("l1-k 8 l1-mib 1G", "give one"),
            ("exchange-r 8", "exchange-r needs an L1"),
            ("k-hot on", "k-hot needs an L1"),
            ("l2-mib 0", "l2-mib 0 needs an L1"),
            ("l1-k 8 l2-mib 0 k-hot on", "cannot be 0"),
            ("ssd-mode inclusive", "ssd-mode needs a directory"),
            ("max-age 1d", "max-age needs a directory"),
        ] {
            assert!(settings(line).check().unwrap_err().to_string().contains(cause), "{line}");
        }
        for line in ["k-hot off", "k-hot on k-hot off", "l1-k 8 l2-mib 0", "ssd /a ssd-mib 1G", "-pin on"] {
            assert!(settings(line).check().is_ok(), "{line}");
        }
        assert!(settings("l1-k 8").check_model("llama", false).is_err());
        assert!(settings("roll deepseek4").check_model("llama", true).is_err());
        assert!(settings("roll deepseek4").check_model("deepseek4", true).is_ok());
    }

    #[test]
    fn the_flags_and_the_library_have_the_same_defaults() {
        let ours = settings("warm off").arena_config(&Log::default());
        let embedders = Config { elastic: true, park_timeout: ours.park_timeout, ..Config::default() };
        assert_eq!(format!("{ours:?}"), format!("{embedders:?}"));
    }
}
