//! The pieces of the tier that a device's driver has pinned, so that uploads can come straight from their slots.
//!
//! A piece is pinned when an upload comes from it, and unpinned before any of it is offered or given back. Uploaders
//! hold this module's lock while they queue a copy, so none can start from a piece that is being unpinned. The tier's
//! own lock is taken under it.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use super::memory::Memory;
use super::monitor::Monitor;
use super::schedule::Schedule;
use crate::MIB;
use crate::cache::SlotId;
use crate::error::Result;
use crate::sizing::pools::Pool;
use crate::telemetry::Log;

/// A piece takes milliseconds to pin or to unpin.
const PIECE_BYTES: usize = 64 << 20;
/// A small pool is in pieces too, so that a part of it can be pinned.
const LEAST_PIECES: u32 = 4;
/// Pinning holds uploads up, so it takes at most one part in this many of the time.
const TIME_SHARE: u32 = 4;
/// So that a limit which wavers does not have a piece pinned over and over.
const PAUSE_AFTER_UNPINNING: Duration = Duration::from_secs(1);

/// One device's driver. Any thread may call it. What one has pinned is pinned for all.
pub(crate) trait Pinner: Send + Sync {
    fn pin(&self, addresses: Range<usize>) -> Result<()>;
    fn unpin(&self, start: usize);
    /// Blocks until no copy that has been queued is still reading RAM.
    fn finish_copies(&self);
}

/// Whole slots, as a copy must lie within one pinned range.
struct Piece {
    pool: usize,
    slots: Range<SlotId>,
    addresses: Range<usize>,
    is_pinned: bool,
}

pub(super) struct Pins {
    pieces: Vec<Piece>,
    /// The first does the pinning.
    pinners: Vec<Arc<dyn Pinner>>,
    /// Of each pool, from its lowest slot up.
    allowed_share: f64,
    pub pinned_bytes: u64,
    /// What the pinners have pinned of their own.
    other_bytes: u64,
    has_been_refused: bool,
    paused_until: Instant,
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

    fn unpin_where(&mut self, monitor: &Monitor, is_chosen: impl Fn(&Piece) -> bool) {
        // The highest first, as the kernel is to have those first.
        for piece in self.pieces.iter_mut().rev().filter(|piece| piece.is_pinned && is_chosen(piece)) {
            for pinner in &self.pinners {
                pinner.finish_copies();
            }
            self.pinners[0].unpin(piece.addresses.start);
            piece.is_pinned = false;
            self.pinned_bytes -= piece.addresses.len() as u64;
            if let Ok(mut state) = monitor.lock() {
                state.schedule.offers.allow(piece.slots.clone());
            }
            self.paused_until = Instant::now() + PAUSE_AFTER_UNPINNING;
        }
    }
}

/// The slots that may be pinned end here.
fn end_of_share(schedule: &Schedule, pool: usize, share: f64) -> SlotId {
    schedule.cache.highest_slots(pool, 1.0 - share).start
}

/// Keeps the piece off offer from now on, unless it must not be pinned.
fn claim(monitor: &Monitor, piece: &Piece, share: f64) -> bool {
    let Ok(mut state) = monitor.lock() else { return false };
    let schedule = &mut state.schedule;
    let has_retired_slot = || schedule.cache.retired(piece.pool).iter().any(|slot| piece.slots.contains(slot));
    if piece.slots.end > end_of_share(schedule, piece.pool, share) || has_retired_slot() {
        return false;
    }
    schedule.offers.forbid(&mut schedule.cache, piece.slots.clone());
    true
}

/// From now on only so much of each pool may be pinned. Returns whether that has unpinned anything.
pub(super) fn limit(monitor: &Monitor, share: f64) -> bool {
    let mut pins = monitor.pins.lock();
    pins.allowed_share = share;
    let before = pins.pinned_bytes;
    if before == 0 {
        return false;
    }
    for pool in 0..monitor.pools.len() {
        let end = monitor.inspect(|state| end_of_share(&state.schedule, pool, share));
        pins.unpin_where(monitor, |piece| piece.pool == pool && piece.slots.end > end);
    }
    pins.pinned_bytes < before
}

/// For slots that have been retired, before their memory goes.
pub(super) fn release(monitor: &Monitor, slots: &Range<SlotId>) {
    monitor.pins.lock().unpin_where(monitor, |piece| piece.slots.start < slots.end && slots.start < piece.slots.end);
}

/// While it lasts, the piece stays pinned. It is to be held only for queueing copies.
pub(crate) struct PinnedPiece<'a> {
    _pins: MutexGuard<'a, Pins>,
}

/// An uploader's right to have pieces pinned for its devices.
pub(crate) struct Pinning {
    monitor: Arc<Monitor>,
    pinners: Vec<Arc<dyn Pinner>>,
    own_bytes: u64,
    most_bytes: u64,
    log: Log,
}

impl Pinning {
    /// The uploader has pinned `own_bytes` already. At most `most_bytes` are pinned in all.
    pub(super) fn new(
        monitor: Arc<Monitor>,
        pinners: Vec<Arc<dyn Pinner>>,
        own_bytes: u64,
        most_bytes: u64,
        log: Log,
    ) -> Self {
        let mut pins = monitor.pins.lock();
        pins.pinners.extend_from_slice(&pinners);
        pins.other_bytes += own_bytes;
        drop(pins);
        Self { monitor, pinners, own_bytes, most_bytes, log }
    }

    /// The piece that has this address, if it is pinned or can be pinned now.
    pub(crate) fn piece_at(&self, address: usize) -> Option<PinnedPiece<'_>> {
        let mut pins = self.monitor.pins.lock();
        let index = pins.pieces.partition_point(|piece| piece.addresses.end <= address);
        if !pins.pieces[index].is_pinned {
            let started = Instant::now();
            if started < pins.paused_until || !self.try_to_pin(&mut pins, index) {
                return None;
            }
            pins.paused_until = started + TIME_SHARE * started.elapsed();
        }
        Some(PinnedPiece { _pins: pins })
    }

    pub(crate) fn pin_all(&self) {
        let mut pins = self.monitor.pins.lock();
        for index in 0..pins.pieces.len() {
            if !pins.pieces[index].is_pinned {
                self.try_to_pin(&mut pins, index);
            }
        }
    }

    fn try_to_pin(&self, pins: &mut Pins, index: usize) -> bool {
        let piece = &mut pins.pieces[index];
        let bytes = piece.addresses.len() as u64;
        let is_within_limit = pins.other_bytes + pins.pinned_bytes + bytes <= self.most_bytes;
        if pins.has_been_refused || !is_within_limit || !claim(&self.monitor, piece, pins.allowed_share) {
            return false;
        }
        if let Err(error) = pins.pinners[0].pin(piece.addresses.clone()) {
            // A driver that has run out may fail its own allocations next, so it is not asked again.
            pins.has_been_refused = true;
            if let Ok(mut state) = self.monitor.lock() {
                state.schedule.offers.allow(piece.slots.clone());
            }
            let mib = pins.pinned_bytes / MIB;
            self.log.warn(&format!("only {mib} MiB of L2 is pinned, so other uploads pass through P: {error}"));
            return false;
        }
        piece.is_pinned = true;
        pins.pinned_bytes += bytes;
        true
    }
}

impl Drop for Pinning {
    fn drop(&mut self) {
        let mut pins = self.monitor.pins.lock();
        // A piece must be unpinned by the driver that pinned it. Uploaders that remain pin theirs again.
        pins.unpin_where(&self.monitor, |_| true);
        pins.pinners.retain(|pinner| !self.pinners.iter().any(|own| Arc::ptr_eq(own, pinner)));
        pins.other_bytes -= self.own_bytes;
    }
}
