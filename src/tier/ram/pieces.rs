//! The pieces in which the tier can be pinned for a device, and which of them are. `pins` changes that.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::memory::Memory;
use crate::cache::SlotId;
use crate::error::Result;
use crate::sizing::pools::Pool;

/// A piece takes milliseconds to pin or to unpin.
const PIECE_BYTES: usize = 64 << 20;
/// A small pool is in pieces too, so that a part of it can be pinned.
const LEAST_PIECES: u32 = 4;

/// One device's driver. Any thread may call it. What one has pinned is pinned for all.
pub(crate) trait Pinner: Send + Sync {
    fn pin(&self, addresses: Range<usize>) -> Result<()>;
    fn unpin(&self, start: usize);
    /// Blocks until no copy that has been queued is still reading RAM.
    fn finish_copies(&self);
}

/// Whole slots, as a copy must lie within one pinned range.
pub(super) struct Piece {
    pub pool: usize,
    pub slots: Range<SlotId>,
    pub addresses: Range<usize>,
    pub is_pinned: bool,
}

pub(super) struct Pins {
    pub pieces: Vec<Piece>,
    /// The first does the pinning.
    pub pinners: Vec<Arc<dyn Pinner>>,
    /// Of each pool, from its lowest slot up.
    pub allowed_share: f64,
    pub pinned_bytes: u64,
    /// What the pinners have pinned of their own.
    pub other_bytes: u64,
    pub has_been_refused: bool,
    pub paused_until: Instant,
}

impl Pins {
    pub(super) fn new(pools: &[Pool], memory: &Memory) -> Self {
        let mut pieces = Vec::new();
        let mut first = 0;
        for (index, pool) in pools.iter().enumerate() {
            let end = first + pool.shape.slots;
            let slots_in_piece = ((PIECE_BYTES / pool.slot_bytes) as u32).min(pool.shape.slots / LEAST_PIECES).max(1);
            for start in (first..end).step_by(slots_in_piece as usize) {
                let slots = start..end.min(start + slots_in_piece);
                let addresses = memory.addresses_of(slots.clone());
                pieces.push(Piece { pool: index, slots, addresses, is_pinned: false });
            }
            first = end;
        }
        Self {
            pieces,
            pinners: Vec::new(),
            allowed_share: 1.0,
            pinned_bytes: 0,
            other_bytes: 0,
            has_been_refused: false,
            paused_until: Instant::now(),
        }
    }
}
