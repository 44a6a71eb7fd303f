//! Where the bytes of a read go, if another copy could take its place.

use super::storage::Storage;
use crate::error::Result;

/// One extent's part of a slot. It may be withdrawn from a read that takes too long, and every call fails from then on.
pub(crate) trait Landing {
    /// Brings `needed` bytes from `offset`, which is sector-aligned.
    fn fill(&mut self, storage: &dyn Storage, offset: u64, needed: usize) -> Result<()>;

    /// `look` must do no I/O, as nothing can be withdrawn while it runs.
    fn inspect<T>(&mut self, look: impl FnOnce(&[u8]) -> T) -> Result<T>;

    fn is_withdrawn(&self) -> bool;
}
