//! Pinning RAM for a device. A refusal only makes copies slower, as the driver then stages them itself.

use std::ops::Range;

use super::interface::{Device, Span};
use crate::MIB;
use crate::telemetry::Log;

/// A driver that refuses all of L2 at once often takes much of it in pieces.
const PIECE_BYTES: usize = 256 << 20;

/// What a device has pinned.
#[derive(Default)]
pub(super) struct Pins {
    has_ring: bool,
    /// The addresses of L2's first slots.
    l2: Range<usize>,
}

/// A copy must lie within one pinned range, so pieces end where slots do. `bounds` has each slot's start, then the end.
fn pieces(bounds: &[usize], piece_bytes: usize, most_bytes: usize) -> Vec<Range<usize>> {
    let mut pieces: Vec<Range<usize>> = Vec::new();
    for slot in bounds.windows(2).take_while(|slot| slot[1] - bounds[0] <= most_bytes) {
        match pieces.last_mut() {
            Some(piece) if slot[1] - piece.start <= piece_bytes => piece.end = slot[1],
            _ => pieces.push(slot[0]..slot[1]),
        }
    }
    pieces
}

impl Pins {
    /// P goes first, since a driver that has run out may refuse even so little. At most `most_bytes` are pinned in all.
    pub(super) fn take(device: &mut dyn Device, ring: Span, l2_bounds: &[usize], most_bytes: u64, log: &Log) -> Self {
        let mut pins = Self::default();
        if !device.wants_pinned() {
            return pins;
        }
        if let Err(error) = device.pin(ring) {
            log.warn(&format!("uploads will be slower, as no memory can be pinned: {error}"));
            return pins;
        }
        pins.has_ring = true;
        let (Some(&start), Some(&end)) = (l2_bounds.first(), l2_bounds.last()) else { return pins };
        pins.l2 = start..start;
        let room = (most_bytes as usize).saturating_sub(ring.bytes);
        let mut cause = "that is the most that this system allows".to_owned();
        // A small L2 is in pieces too, so that a refusal leaves some of it pinned.
        for piece in pieces(l2_bounds, PIECE_BYTES.min((end - start) / 4), room) {
            if let Err(error) = device.pin(Span::new(std::ptr::with_exposed_provenance(piece.start), piece.len())) {
                cause = error.to_string();
                break;
            }
            pins.l2.end = piece.end;
        }
        if pins.l2.end < end {
            let mib = pins.l2.len() as u64 / MIB;
            log.warn(&format!("only {mib} MiB of L2 is pinned, so other uploads pass through P: {cause}"));
        }
        pins
    }

    /// Whether an upload from this address in L2 must first be copied into P.
    pub(super) fn needs_ring_for(&self, address: usize) -> bool {
        self.has_ring && !self.l2.contains(&address)
    }

    /// Whether any upload may come straight from L2's slots.
    pub(super) fn reads_l2(&self) -> bool {
        !self.has_ring || !self.l2.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_are_whole_slots_within_the_cap() {
        let bounds = [100, 110, 120, 150, 160, 170];
        assert_eq!(pieces(&bounds, 25, usize::MAX), [100..120, 120..150, 150..170]);
        assert_eq!(pieces(&bounds, 25, 69), [100..120, 120..150, 150..160]);
        assert!(pieces(&bounds, 25, 9).is_empty());
    }
}
