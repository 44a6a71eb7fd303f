//! The SSD tier: bounded folders of experts that outlive the process. Whatever goes wrong here is only a miss.

mod entry;
mod eviction;
mod fill;
mod folder;
mod inspect;
mod placement;
mod set;
mod tier;
mod writer;

pub(crate) use eviction::{Eviction, RamCopies};
pub(crate) use fill::fill;
pub use inspect::{SsdFolder, SsdModel};
pub use set::MAX_SSD_DIRECTORIES;
pub(crate) use set::SsdSet;
pub(crate) use tier::EntryBuffers;
pub use tier::SsdConfig;
pub(crate) use writer::SsdWriter;
