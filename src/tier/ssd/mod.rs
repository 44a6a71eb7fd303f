//! The SSD tier: a bounded folder of experts that outlives the process. Whatever goes wrong here is only a miss.

mod entry;
mod eviction;
mod fill;
mod folder;
mod inspect;
mod tier;
mod writer;

pub(crate) use eviction::{Eviction, RamCopies};
pub(crate) use fill::fill;
pub use inspect::{SsdFolder, SsdModel};
pub use tier::SsdConfig;
pub(crate) use tier::{EntryBuffers, SsdTier};
pub(crate) use writer::SsdWriter;
