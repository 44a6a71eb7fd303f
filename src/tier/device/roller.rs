//! FRONT rolling: each layer's attention-input weights pass through one of two device banks, by the layer's parity.

use super::fences::{self, Generation, Lane};
use super::{Device, Place, Span};
use crate::Arena;
use crate::error::{Error, Result};
use crate::telemetry::FrontStats;

#[derive(Clone, Copy, Debug)]
pub struct RolledLayer {
    pub block: u32,
    /// The layer's weights as they lie in a bank. The host keeps them unchanged for as long as the roller lives.
    pub image: Span,
}

#[derive(Clone, Copy, Default)]
struct Bank {
    holds: Option<usize>,
    last_reader: Generation,
}

pub struct Roller {
    arena: Arena,
    lane: Lane,
    layers: Vec<RolledLayer>,
    banks: [Bank; 2],
}

impl Roller {
    pub fn new(arena: &Arena, mut device: Box<dyn Device>, layers: Vec<RolledLayer>) -> Result<Self> {
        layers.iter().try_for_each(|layer| device.pin(layer.image))?;
        arena.shared().upper.lock().front.get_or_insert_default();
        Ok(Self { arena: arena.clone(), lane: Lane::new(device), layers, banks: Default::default() })
    }

    /// The host has queued all earlier layers, and will now queue this one, which reads bank `index % 2`.
    pub fn enter(&mut self, index: usize) -> Result<()> {
        let layer =
            self.layers.get(index).ok_or_else(|| Error::invalid(format!("rolled layer {index} is out of range")))?;
        let (block, bank, waits) = (layer.block, index % 2, self.lane.fence_waits);
        self.lane.fence_readers().map_err(fences::at("fence", block, bank as u32, self.lane.generation()))?;
        self.fill(index)?;
        self.lane.compute_after_copies().map_err(fences::at("fence", block, bank as u32, self.lane.generation()))?;
        self.banks[bank].last_reader = self.lane.announce_reader();
        // The next layer goes up while this one computes.
        let next = (index + 1) % self.layers.len();
        if next % 2 != bank {
            self.fill(next)?;
        }
        self.count(|front| front.fence_waits += self.lane.fence_waits - waits);
        Ok(())
    }

    fn fill(&mut self, index: usize) -> Result<()> {
        let (RolledLayer { block, image }, number) = (self.layers[index], index as u32 % 2);
        let bank = &mut self.banks[index % 2];
        if bank.holds == Some(index) {
            return Ok(());
        }
        bank.holds = None;
        self.lane.copy_after(bank.last_reader).map_err(fences::at("fence", block, number, bank.last_reader))?;
        self.lane.device.upload(image, Place { bank: number, offset: 0 }).map_err(fences::at(
            "upload",
            block,
            number,
            bank.last_reader,
        ))?;
        bank.holds = Some(index);
        self.count(|front| {
            (front.uploads, front.bytes_uploaded) = (front.uploads + 1, front.bytes_uploaded + image.bytes as u64)
        });
        Ok(())
    }

    fn count(&self, change: impl FnOnce(&mut FrontStats)) {
        change(self.arena.shared().upper.lock().front.get_or_insert_default());
    }
}
