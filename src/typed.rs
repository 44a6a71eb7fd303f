//! Sizes, counts, ages and paths as people type them, in flags and variables. Both hosts and the command read them here.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use crate::MIB;
use crate::error::{Error, Result};

const MOST_MIB: f64 = (1_u64 << 30) as f64;
const MOST_TOKENS: u64 = 1 << 30;
/// Up to this, a bare number is more like a machine's GiB than a cache's MiB.
const MOST_MEANT_AS_GIB: f64 = 64.0;

const EXPECTED: &str = "expected a size from 1 MiB to 1024 TiB, such as 8G, 400MiB or 50% (a bare number is MiB)";

/// For a size that [`Size::is_doubtful`].
pub const DOUBT: &std::ffi::CStr = c"a bare number is MiB: if you meant GiB, put G after it";

/// An amount of memory or disk, or `auto`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Size(Amount);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Amount {
    #[default]
    Automatic,
    BareMib(f64),
    Mib(f64),
    Percent(f64),
}

/// Units are powers of 1024 however they are spelt, as RAM is sold.
fn mib_in(unit: &str) -> Option<f64> {
    match unit {
        "m" | "mi" | "mb" | "mib" => Some(1.0),
        "g" | "gi" | "gb" | "gib" => Some(1024.0),
        "t" | "ti" | "tb" | "tib" => Some(1024.0 * 1024.0),
        _ => None,
    }
}

fn amount_in(text: &str) -> Option<Amount> {
    let unit_start = text.find(|letter: char| !letter.is_ascii_digit() && letter != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(unit_start);
    let number: f64 = number.parse().ok()?;
    let amount = match unit.trim_start() {
        "" => Amount::BareMib(number),
        "%" => Amount::Percent(number),
        unit => Amount::Mib(number * mib_in(unit)?),
    };
    let is_in_range = match amount {
        Amount::BareMib(mib) | Amount::Mib(mib) => (1.0..=MOST_MIB).contains(&mib),
        _ => number > 0.0 && number <= 100.0,
    };
    is_in_range.then_some(amount)
}

impl FromStr for Size {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self> {
        let amount = match typed.trim().to_lowercase().as_str() {
            "auto" => Some(Amount::Automatic),
            "all" => Some(Amount::Percent(100.0)),
            text => amount_in(text),
        };
        amount.map(Self).ok_or_else(|| Error::invalid(format!("{EXPECTED}, or all, or auto, got {typed:?}")))
    }
}

impl Size {
    /// In whole MiB, and `None` for `auto`. A percentage is of `whole` bytes.
    pub fn bytes(self, whole: u64) -> Option<u64> {
        let mib = match self.0 {
            Amount::Automatic => return None,
            Amount::BareMib(mib) | Amount::Mib(mib) => mib,
            Amount::Percent(percent) => (whole / MIB) as f64 * percent / 100.0,
        };
        Some((mib as u64).max(1) * MIB)
    }

    /// A percentage is of the machine's RAM, or of a control group's limit if that is less.
    pub fn of_ram(self) -> Option<u64> {
        self.bytes(crate::os::total_memory())
    }

    /// A percentage is of the smallest of the disks that hold `directories`.
    pub fn of_disks(self, directories: &[PathBuf]) -> Option<u64> {
        // Only a percentage is worth asking a disk for, which may have hung.
        if !matches!(self.0, Amount::Percent(_)) {
            return self.bytes(0);
        }
        self.bytes(directories.iter().map(|directory| disk_bytes(directory)).min().unwrap_or(0))
    }

    /// Whether it has no unit, and is so small that it was probably meant as GiB.
    pub fn is_doubtful(self) -> bool {
        matches!(self.0, Amount::BareMib(mib) if mib <= MOST_MEANT_AS_GIB)
    }
}

/// The size of the disk that holds a directory, or will once that is made.
pub(crate) fn disk_bytes(directory: &Path) -> u64 {
    let directory = std::path::absolute(directory).unwrap_or_default();
    directory.ancestors().find_map(|folder| fs4::total_space(folder).ok()).unwrap_or(0)
}

fn seconds_in(unit: &str) -> Option<u64> {
    match unit {
        "s" | "sec" | "second" | "seconds" => Some(1),
        "m" | "min" | "minute" | "minutes" => Some(60),
        "h" | "hour" | "hours" => Some(3600),
        "d" | "day" | "days" => Some(86_400),
        "w" | "week" | "weeks" => Some(7 * 86_400),
        _ => None,
    }
}

/// A bare number is refused, as people mean days by it as often as seconds.
pub fn age(typed: &str) -> Result<Duration> {
    let text = typed.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(0));
    let number = number.parse::<u32>().ok().filter(|&number| number > 0);
    match (number, seconds_in(unit.trim_start())) {
        (Some(number), Some(seconds)) => Ok(Duration::from_secs(u64::from(number) * seconds)),
        _ => Err(Error::invalid(format!("expected a whole number and a unit, such as 90m, 12h or 30d, got {typed:?}"))),
    }
}

/// A count of tokens, where `k` is 1,024 of them, as contexts are advertised.
pub fn tokens(typed: &str) -> Result<u64> {
    let text = typed.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(text.len()));
    let each = match unit.trim_start() {
        "" => Some(1),
        "k" => Some(1 << 10),
        "m" => Some(1 << 20),
        _ => None,
    };
    let count = number.parse::<u32>().ok().zip(each).map(|(number, each)| u64::from(number) * each);
    let count = count.filter(|count| (1..=MOST_TOKENS).contains(count));
    count.ok_or_else(|| Error::invalid(format!("expected a number of tokens, such as 8192 or 32k, got {typed:?}")))
}

/// Reads a leading `~` as the home directory. A shell leaves it alone in quotes, after `=`, and in a unit file.
pub fn path(typed: &Path) -> PathBuf {
    match (typed.strip_prefix("~"), dirs::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => typed.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mib(typed: &str) -> Option<u64> {
        typed.parse::<Size>().unwrap().bytes(16_000 * MIB).map(|bytes| bytes / MIB)
    }

    #[test]
    fn every_spelling_of_a_size_means_the_same() {
        for typed in ["8192", "8G", "8g", "8GiB", "8GB", "8Gi", " 8 gib\r", "8\u{a0}GB", "8192MiB", "8.0G", "51.2%"] {
            assert_eq!(mib(typed), Some(8192), "{typed}");
        }
        assert_eq!((mib("1.5g"), mib(".5T"), mib("400MiB")), (Some(1536), Some(1 << 19), Some(400)));
        assert_eq!((mib("50%"), mib("ALL"), mib("0.0001%")), (Some(8000), Some(16_000), Some(1)));
        assert_eq!((mib("auto"), mib("AUTO")), (None, None));
    }

    #[test]
    fn what_is_no_size_or_could_be_two_is_refused() {
        let nines = "9".repeat(400);
        for typed in ["", "G", "0", "0%", "101%", "-1", "1e3", "nan", "512K", "0.5", "1,5g", "8,192", "1.2.3", &nines] {
            let message = typed.parse::<Size>().unwrap_err().to_string();
            assert!(message.contains("such as 8G") && message.contains(&format!("{typed:?}")), "{message}");
        }
    }

    #[test]
    fn only_a_small_bare_number_is_doubtful() {
        let doubted =
            ["8", "64", "65", "8M", "8G", "8%", "auto"].map(|text| text.parse::<Size>().unwrap().is_doubtful());
        assert_eq!(doubted, [true, true, false, false, false, false, false]);
    }

    #[test]
    fn a_directory_that_is_not_there_yet_is_on_its_parents_disk() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(disk_bytes(&folder.path().join("a/b")), fs4::total_space(folder.path()).unwrap());
    }

    #[test]
    fn an_age_has_a_unit() {
        for typed in ["2d", "48H", " 2 days\r", "2880m", "172800s"] {
            assert_eq!(age(typed).unwrap(), Duration::from_hours(48), "{typed}");
        }
        for typed in ["", "30", "d", "0d", "-1d", "1.5d", "2y", "99999999999d"] {
            assert!(age(typed).unwrap_err().to_string().contains("such as 90m"), "{typed}");
        }
    }

    #[test]
    fn only_a_leading_tilde_of_its_own_is_home() {
        assert_eq!(path(Path::new("~/e")), dirs::home_dir().unwrap().join("e"));
        for same in ["~e", "a/~/e", "./~"] {
            assert_eq!(path(Path::new(same)), Path::new(same));
        }
    }
}
