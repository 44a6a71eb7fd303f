//! FRONT rolling: each layer's attention-input weights pass through one of two device banks, by the layer's parity.

use super::below::TierBelow;
use super::fences::{FailurePlace, FencedDevice, Generation};
use super::interface::{BankOffset, Device, Span};
use crate::error::{Error, Result};
use crate::telemetry::FrontStats;

#[derive(Clone, Copy, Debug)]
pub(crate) struct RolledLayer {
    pub block: u32,
    /// The layer's weights as they lie in a bank. The host keeps them unchanged for as long as the roller lives.
    pub image: Span,
}

#[derive(Clone, Copy, Default)]
struct Bank {
    holds: Option<usize>,
    last_reader: Generation,
}

pub(crate) struct Roller {
    below: Box<dyn TierBelow>,
    device: FencedDevice,
    layers: Vec<RolledLayer>,
    banks: [Bank; 2],
}

impl Roller {
    pub(crate) fn new(
        below: &(impl TierBelow + Clone + 'static),
        mut device: Box<dyn Device>,
        layers: Vec<RolledLayer>,
    ) -> Self {
        if device.wants_pinned()
            && let Err(error) = layers.iter().try_for_each(|layer| device.pin(layer.image))
        {
            below.log().warn(&format!("FRONT's uploads will be slower, as its weights cannot be pinned: {error}"));
        }
        below.device_report().front.lock().get_or_insert_default();
        Self { below: Box::new(below.clone()), device: FencedDevice::new(device), layers, banks: Default::default() }
    }

    /// The host has queued all earlier layers, and will now queue this one, which reads bank `index % 2`.
    pub(crate) fn enter(&mut self, index: usize) -> Result<()> {
        let layer =
            self.layers.get(index).ok_or_else(|| Error::invalid(format!("rolled layer {index} is out of range")))?;
        let bank = index % 2;
        let place = FailurePlace { block: layer.block, bank: bank as u32, generation: self.device.generation() };
        let earlier_waits = self.device.fence_waits;
        self.device.fence_readers().map_err(place.in_stage("fence"))?;
        self.fill(index)?;
        self.device.compute_after_copies().map_err(place.in_stage("fence"))?;
        self.banks[bank].last_reader = self.device.announce_reader();
        // The next layer goes up while this one computes.
        let next = (index + 1) % self.layers.len();
        if next % 2 != bank {
            self.fill(next)?;
        }
        self.count(|front| front.fence_waits += self.device.fence_waits - earlier_waits);
        Ok(())
    }

    fn fill(&mut self, index: usize) -> Result<()> {
        let RolledLayer { block, image } = self.layers[index];
        let bank = &mut self.banks[index % 2];
        if bank.holds == Some(index) {
            return Ok(());
        }
        bank.holds = None;
        let place = FailurePlace { block, bank: index as u32 % 2, generation: bank.last_reader };
        self.device.copy_after(bank.last_reader).map_err(place.in_stage("fence"))?;
        let start = BankOffset { bank: place.bank, offset: 0 };
        self.device.inner.upload(image, start).map_err(place.in_stage("upload"))?;
        bank.holds = Some(index);
        self.count(|front| {
            front.uploads += 1;
            front.bytes_uploaded += image.bytes as u64;
        });
        Ok(())
    }

    fn count(&self, change: impl FnOnce(&mut FrontStats)) {
        change(self.below.device_report().front.lock().get_or_insert_default());
    }
}
