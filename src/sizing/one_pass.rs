//! How much of a prompt goes through the model in one pass, and what the arena lends for it.

use serde::{Deserialize, Serialize};

use super::pools::ArenaLimits;
use crate::MIB;

/// Other sequences wait for a pass, and a failure loses all of it. A longer one would save little more.
const MOST_TOKENS: u64 = 16_384;
/// For the host's records of the micro-batches, which the arena cannot lend.
const MOST_RECORD_BYTES: u64 = 128 * MIB;
/// Lent slots cannot be given back to the OS, so a pass gets at most one part in this many of the arena.
const LENT_SHARE: u64 = 4;
/// A device's back end takes memory of its own as it computes, so staging gets one part in this many of what is free.
const STAGED_SHARE: u64 = 2;

/// The micro-batches that a host would take through the model together.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct PassSize {
    pub batches: u64,
    pub tokens: u64,
    /// What they carry from one layer to the next.
    pub carry_bytes: u64,
    pub record_bytes: u64,
    /// Whether their experts are uploaded to a device, which is repeated for each of them even if RAM holds them all.
    pub uploads_experts: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) enum PassVerdict {
    Fits,
    TooLarge,
    /// Lending the memory would cost more reads than the pass saves.
    Needless,
}

impl PassVerdict {
    /// Of two machines. One that has no need of the pass takes part for the other's sake.
    pub(crate) fn together_with(self, other: Self) -> Self {
        match (self, other) {
            (Self::TooLarge, _) | (_, Self::TooLarge) => Self::TooLarge,
            (Self::Needless, Self::Needless) => Self::Needless,
            _ => Self::Fits,
        }
    }
}

/// One pool, as it is now.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PoolRoom {
    pub slot_bytes: u64,
    pub capacity: u32,
    pub experts: u32,
    pub largest_layer: u32,
}

impl PoolRoom {
    /// A pass needs a whole layer in RAM. Of the rest, half is left for the next layer and the hot experts.
    pub(crate) fn lendable_slots(self) -> u32 {
        self.capacity.saturating_sub(self.largest_layer) / 2
    }

    fn bytes(self, slots: u32) -> u64 {
        self.slot_bytes * u64::from(slots)
    }
}

pub(crate) fn lendable_bytes(pools: &[PoolRoom]) -> u64 {
    let spare: u64 = pools.iter().map(|pool| pool.bytes(pool.lendable_slots())).sum();
    let whole: u64 = pools.iter().map(|pool| pool.bytes(pool.capacity)).sum();
    spare.min(whole / LENT_SHARE)
}

pub(crate) fn judge(size: PassSize, pools: &[PoolRoom]) -> PassVerdict {
    // Taken alone, each micro-batch reads what does not fit. In a pass, it costs the experts that its carry evicts.
    let missing_bytes: u64 = pools.iter().map(|pool| pool.bytes(pool.experts.saturating_sub(pool.capacity))).sum();
    let carry_per_batch = size.carry_bytes / size.batches.max(1);
    if !size.uploads_experts && missing_bytes <= carry_per_batch.saturating_mul(2) {
        return PassVerdict::Needless;
    }
    let is_within_limits = size.tokens <= MOST_TOKENS && size.record_bytes <= MOST_RECORD_BYTES;
    if is_within_limits && size.carry_bytes <= lendable_bytes(pools) {
        PassVerdict::Fits
    } else {
        PassVerdict::TooLarge
    }
}

/// Whether a device may keep one layer's experts while the micro-batches go through it, so that each is uploaded once.
pub(crate) fn may_stage(layer_bytes: u64, free_device_bytes: u64) -> bool {
    layer_bytes <= free_device_bytes / STAGED_SHARE
}

/// Whether to upload the next layer whole, for a prompt that uses this share of a layer's experts. What it does not use
/// costs little where uploads run beside compute.
pub(crate) fn is_worth_uploading_ahead(share_used: f64, has_copy_stream: bool) -> bool {
    share_used >= if has_copy_stream { 0.5 } else { 0.95 }
}

/// A prompt, and the model that it is for, as far as a header tells.
#[derive(Clone, Copy, Debug)]
pub struct PromptShape {
    /// The prompt's length.
    pub tokens: u64,
    /// The most that one graph takes.
    pub micro_batch_tokens: u64,
    /// What goes from one layer to the next.
    pub carry_bytes_per_token: u64,
    /// Those that have experts.
    pub layers: u64,
    /// In all layers.
    pub experts: u64,
}

impl PromptShape {
    /// How often the prompt would go through the model, if all experts had one size.
    pub fn passes(self, arena_bytes: u64, limits: ArenaLimits) -> u64 {
        let narrow = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        let slot_bytes = (limits.full / self.experts.max(1)).max(1);
        let pool = PoolRoom {
            slot_bytes,
            capacity: narrow(arena_bytes / slot_bytes),
            experts: narrow(self.experts),
            largest_layer: narrow(self.experts / self.layers.max(1)),
        };
        let batch_tokens = self.micro_batch_tokens.max(1);
        let fits = |batches: &u64| {
            let tokens = batches.saturating_mul(batch_tokens);
            let carry_bytes = tokens.saturating_mul(self.carry_bytes_per_token);
            let size = PassSize { batches: *batches, tokens, carry_bytes, record_bytes: 0, uploads_experts: false };
            judge(size, &[pool]) == PassVerdict::Fits
        };
        let batches_in_a_pass = (2..).take_while(fits).last().unwrap_or(1);
        self.tokens.div_ceil(batch_tokens).div_ceil(batches_in_a_pass).max(1)
    }
}
