//! The way from L2 to devices: straight from the slots, or through P where a device wants pinned memory and they are not.

use super::below::TierBelow;
use super::copiers::{self, Copiers};
use super::fences::FencedDevice;
use super::interface::{BankOffset, Device, Span};
use super::ring::Ring;
use crate::error::Result;
use crate::os;
use crate::tier::ram::Pinning;

/// One part of an expert, and where it goes.
#[derive(Clone, Copy, Default)]
pub(super) struct Upload<'a> {
    pub from: &'a [u8],
    pub to: BankOffset,
}

pub(super) struct Uploader {
    pub l2_pinning: Option<Pinning>,
    /// Before the ring, as they finish their copies and unpin it when they are dropped.
    pub devices: Vec<FencedDevice>,
    pub ring: Ring,
    /// By device. One that has not pinned the ring gains nothing from it.
    has_ring: Vec<bool>,
    copiers: Copiers,
}

impl Uploader {
    /// P is pinned before any of L2, since a driver that has run out may refuse even so little.
    pub(super) fn new(below: &impl TierBelow, mut ring: Ring, mut devices: Vec<Box<dyn Device>>, pin_l2: bool) -> Self {
        let log = below.log();
        let memory = ring.memory();
        let mut has_ring = Vec::new();
        let mut pinners = Vec::new();
        for device in &mut devices {
            let outcome = device.wants_pinned().then(|| device.pin(memory));
            has_ring.push(matches!(outcome, Some(Ok(()))));
            match outcome {
                Some(Ok(())) => pinners.extend(device.pinner()),
                Some(Err(error)) => log.warn(&format!("uploads will be slower, as no memory can be pinned: {error}")),
                None => {}
            }
        }
        let helpers = if has_ring.contains(&true) { copiers::usual_helpers() } else { 0 };
        let pins_l2 = pin_l2 && !pinners.is_empty();
        let l2_pinning =
            pins_l2.then(|| below.ram().pinning(pinners, memory.bytes as u64, os::pin_limit(), log.clone()));
        let devices = devices.into_iter().map(FencedDevice::new).collect();
        Self { l2_pinning, devices, ring, has_ring, copiers: Copiers::new(helpers) }
    }

    /// Queues the parts of one expert from its slot, which must then stay leased until they have arrived, even after a
    /// failure. Returns false, and queues nothing, if they must pass through the ring.
    pub(super) fn upload_from_l2(&mut self, device: usize, uploads: &[Upload]) -> Result<bool> {
        let pinning = self.l2_pinning.as_ref().filter(|_| self.has_ring[device]);
        let piece = pinning.and_then(|pinning| pinning.piece_at(uploads[0].from.as_ptr().addr()));
        if self.has_ring[device] && piece.is_none() {
            return Ok(false);
        }
        for &Upload { from, to } in uploads {
            self.devices[device].inner.upload(Span::new(from.as_ptr(), from.len()), to)?;
        }
        Ok(true)
    }

    /// The sources are not read once this has returned.
    pub(super) fn upload_through(&mut self, buffer: usize, device: usize, uploads: &[Upload]) -> Result<()> {
        let memory = self.ring.settled(buffer, &mut self.devices)?;
        self.copiers.copy(uploads.iter().map(|upload| upload.from), memory);
        let mut offset = 0;
        for &Upload { from, to } in uploads {
            self.devices[device].inner.upload(self.ring.lend(buffer, device, offset, from.len()), to)?;
            offset += from.len();
        }
        self.ring.fence(buffer, &mut self.devices)
    }

    /// A buffer's bytes, once the last copy to or from it has finished.
    pub(super) fn settled(&mut self, buffer: usize) -> Result<&mut [u8]> {
        self.ring.settled(buffer, &mut self.devices)
    }
}
