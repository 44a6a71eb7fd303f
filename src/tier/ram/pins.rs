//! Pinning pieces of the tier with a device's driver, so that uploads can come straight from their slots.
//!
//! A piece is pinned when an upload comes from it, and unpinned before any of it is offered or given back. Uploaders
//! hold the pieces' lock while they queue a copy, so none can start from a piece that is being unpinned. The tier's
//! own lock is taken under it.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use super::monitor::Monitor;
use super::pieces::{Piece, Pinner, Pins};
use super::schedule::Schedule;
use crate::MIB;
use crate::cache::SlotId;
use crate::telemetry::Log;

/// Pinning holds uploads up, so it takes at most one part in this many of the time.
const TIME_SHARE: u32 = 4;
/// So that a limit which wavers does not have a piece pinned over and over.
const PAUSE_AFTER_UNPINNING: Duration = Duration::from_secs(1);

fn unpin_where(pins: &mut Pins, monitor: &Monitor, is_chosen: impl Fn(&Piece) -> bool) {
    // The highest first, as the kernel is to have those first.
    for piece in pins.pieces.iter_mut().rev().filter(|piece| piece.is_pinned && is_chosen(piece)) {
        for pinner in &pins.pinners {
            pinner.finish_copies();
        }
        pins.pinners[0].unpin(piece.addresses.start);
        piece.is_pinned = false;
        pins.pinned_bytes -= piece.addresses.len() as u64;
        if let Ok(mut state) = monitor.lock() {
            state.schedule.offers.allow(piece.slots.clone());
        }
        pins.paused_until = Instant::now() + PAUSE_AFTER_UNPINNING;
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
        unpin_where(&mut pins, monitor, |piece| piece.pool == pool && piece.slots.end > end);
    }
    pins.pinned_bytes < before
}

/// For slots that have been retired, before their memory goes.
pub(super) fn release(monitor: &Monitor, slots: &Range<SlotId>) {
    unpin_where(&mut monitor.pins.lock(), monitor, |piece| {
        piece.slots.start < slots.end && slots.start < piece.slots.end
    });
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
        unpin_where(&mut pins, &self.monitor, |_| true);
        pins.pinners.retain(|pinner| !self.pinners.iter().any(|own| Arc::ptr_eq(own, pinner)));
        pins.other_bytes -= self.own_bytes;
    }
}
