//! Eviction policies. Each sees every route, but chooses only among the idle experts that it has been offered.

mod heap;
mod lfu;
mod lookalikes;
mod lru;
mod reuse;
mod slfu;
mod wtinylfu;

use std::fmt;
use std::str::FromStr;

use super::{Key, Keys, Uses};
use crate::error::Error;

pub trait Policy: Send {
    /// A batch of `tokens` has reached `layer`; its routes follow.
    fn advance(&mut self, _layer: usize, _tokens: u32) {}
    fn record(&mut self, key: Key, uses: Uses);
    /// The batch's routes are all in.
    fn recorded(&mut self) {}
    /// The expert was given a slot.
    fn loaded(&mut self, _key: Key) {}
    /// The expert lost its slot. It is not on offer.
    fn evicted(&mut self, _key: Key) {}
    /// The expert is idle and may be evicted.
    fn offer(&mut self, key: Key);
    fn withdraw(&mut self, key: Key);
    /// One of the experts on offer; `None` only if there are none.
    fn victim(&mut self) -> Option<Key>;
    /// Whether a newcomer deserves the victim's slot, in a tier that can serve it without one.
    fn admits(&self, _candidate: Key, _victim: Key) -> bool {
        true
    }
}

/// The numbers are part of the C ABI and never change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[repr(u32)]
#[non_exhaustive]
pub enum PolicyKind {
    #[default]
    Reuse = 0,
    Lru = 1,
    Lfu = 2,
    Slfu = 3,
    WTinyLfu = 4,
}

impl PolicyKind {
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
