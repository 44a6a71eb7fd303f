//! The policies by name and number.

use std::fmt;
use std::str::FromStr;

use super::interface::Policy;
use super::{lfu, lru, reuse, slfu, wtinylfu};
use crate::cache::keys::Keys;
use crate::error::Error;

/// An eviction policy. The numbers are part of the C ABI and never change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[repr(u32)]
#[non_exhaustive]
pub enum PolicyKind {
    /// Evicts the expert whose next use is expected latest.
    #[default]
    Reuse = 0,
    /// Evicts the least recently used.
    Lru = 1,
    /// Evicts the least used since it was loaded.
    Lfu = 2,
    /// Evicts the least used ever.
    Slfu = 3,
    /// W-TinyLFU.
    WTinyLfu = 4,
}

impl PolicyKind {
    /// Every policy.
    pub const ALL: &[Self] = &[Self::Reuse, Self::Lru, Self::Lfu, Self::Slfu, Self::WTinyLfu];

    /// The name, then any aliases.
    fn names(self) -> &'static [&'static str] {
        match self {
            Self::Reuse => &["reuse"],
            Self::Lru => &["lru"],
            Self::Lfu => &["lfu"],
            Self::Slfu => &["slfu", "cumulative-lfu"],
            Self::WTinyLfu => &["wtinylfu", "wtinylfu-w10-slru-p80"],
        }
    }

    pub(crate) fn build(self, keys: &Keys, slots: u32) -> Box<dyn Policy> {
        match self {
            Self::Reuse => Box::new(reuse::Reuse::new(keys, slots)),
            Self::Lru => Box::new(lru::Lru::new(keys, slots)),
            Self::Lfu => Box::new(lfu::Lfu::new(keys, slots)),
            Self::Slfu => Box::new(slfu::Slfu::new(keys, slots)),
            Self::WTinyLfu => Box::new(wtinylfu::WTinyLfu::new(keys, slots)),
        }
    }
}

impl fmt::Display for PolicyKind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.names()[0])
    }
}

impl FromStr for PolicyKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let is_named = |kind: &&Self| kind.names().iter().any(|name| name.eq_ignore_ascii_case(text.trim()));
        Self::ALL.iter().find(is_named).copied().ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().flat_map(|kind| kind.names()).copied().collect();
            Error::invalid(format!("unknown policy {text:?}: expected one of {}", names.join(", ")))
        })
    }
}
