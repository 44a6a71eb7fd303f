//! How large the arena is, and how it is cut into slots.

use crate::MIB;
use crate::cache::PoolShape;
use crate::cache::layout::Layout;
use crate::error::{Code, Error, Result};

/// Layers share a pool if they fill its slots at least this far.
const LEAST_FILL: f64 = 0.97;
/// Left to the host's own growth and the rest of the machine: a share of what is available, within bounds.
const MARGIN_SHARE: u64 = 16;
const MARGIN_BOUNDS: (u64, u64) = (48 * MIB, 2048 * MIB);

#[derive(Clone, Debug)]
pub struct Pool {
    pub shape: PoolShape,
    pub slot_bytes: usize,
    pub experts: u32,
    pub least_slots: u32,
}

impl Pool {
    fn of(layout: &Layout, layers: Vec<usize>) -> Self {
        let members = || layers.iter().map(|&layer| &layout.layers[layer]);
        Self {
            slot_bytes: members().map(|layer| layer.slot_bytes).max().unwrap_or(0),
            experts: members().map(|layer| layer.experts).sum(),
            least_slots: members().map(|layer| layer.top_k).max().unwrap_or(0),
            shape: PoolShape { layers, slots: 0 },
        }
    }

    fn bytes(&self, slots: u32) -> u64 {
        self.slot_bytes as u64 * u64::from(slots)
    }
}

fn one_pool(layout: &Layout) -> Pool {
    Pool::of(layout, (0..layout.layers.len()).collect())
}

/// Mixed quantisations give layers of different sizes, and one slot size would waste the difference.
fn pools_by_size(layout: &Layout) -> Vec<Pool> {
    let size = |layer: usize| layout.layers[layer].slot_bytes;
    let mut layers: Vec<usize> = (0..layout.layers.len()).collect();
    layers.sort_by_key(|&layer| size(layer));
    let mut pools = Vec::new();
    while let Some(&largest) = layers.last() {
        let smaller = layers.partition_point(|&layer| (size(layer) as f64) < LEAST_FILL * size(largest) as f64);
        pools.push(Pool::of(layout, layers.split_off(smaller)));
    }
    pools
}

/// Room for one token's experts in any one layer.
pub fn smallest(layout: &Layout) -> u64 {
    let pool = one_pool(layout);
    pool.bytes(pool.least_slots).min(full(layout))
}

pub fn full(layout: &Layout) -> u64 {
    pools_by_size(layout).iter().map(|pool| pool.bytes(pool.experts)).sum()
}

/// Gives each pool the same share of its experts, as far as whole slots allow.
pub fn divide(layout: &Layout, budget: u64) -> Result<Vec<Pool>> {
    let least = smallest(layout);
    if budget < least {
        let message = format!(
            "a budget of {} MiB is too small: the smallest that works is {} MiB",
            budget / MIB,
            least.div_ceil(MIB)
        );
        return Err(Error::new(Code::BudgetTooSmall, message));
    }
    let floor = |pools: &[Pool]| pools.iter().map(|pool| pool.bytes(pool.least_slots)).sum::<u64>();
    let mut pools = pools_by_size(layout);
    if budget < floor(&pools) {
        pools = vec![one_pool(layout)];
    }
    let mut left = budget - floor(&pools);
    pools.iter_mut().for_each(|pool| pool.shape.slots = pool.least_slots);
    let share = |pool: &Pool| f64::from(pool.shape.slots) / f64::from(pool.experts);
    loop {
        let growable = pools.iter_mut().filter(|pool| pool.shape.slots < pool.experts && pool.bytes(1) <= left);
        let Some(pool) = growable.min_by(|a, b| share(a).total_cmp(&share(b))) else { return Ok(pools) };
        pool.shape.slots += 1;
        left -= pool.bytes(1);
    }
}

/// The arena that automatic sizing would take from `available` bytes, if the model could fill it.
pub fn comfortable_budget(available: u64) -> u64 {
    Room { available, reserved: 0 }.comfortable()
}

/// Memory as it stands just before the arena is taken.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub available: u64,
    /// What the host has been promised but has not touched yet.
    pub reserved: u64,
}

impl Room {
    fn margin(self) -> u64 {
        (self.available / MARGIN_SHARE).clamp(MARGIN_BOUNDS.0, MARGIN_BOUNDS.1)
    }

    pub fn comfortable(self) -> u64 {
        self.available.saturating_sub(self.reserved).saturating_sub(self.margin()) / MIB * MIB
    }

    /// The working that leads to `comfortable`.
    pub fn sum(self) -> String {
        let [available, reserved, margin, left] =
            [self.available, self.reserved, self.margin(), self.comfortable()].map(|bytes| bytes / MIB);
        format!("{available} MiB available - {reserved} MiB reserved by the host - {margin} MiB margin = {left} MiB")
    }

    /// The budget to use: the one requested if it fits, or else all that is comfortable.
    pub fn budget(self, layout: &Layout, requested: Option<u64>) -> Result<u64> {
        let refuse = |message: String| Err(Error::new(Code::OutOfMemory, message));
        let (least, most) = (smallest(layout).next_multiple_of(MIB), full(layout).next_multiple_of(MIB));
        match requested {
            Some(budget) if budget.min(most) > self.available => refuse(format!(
                "a budget of {} MiB does not fit in memory: {}; lower it, or leave it out",
                budget / MIB,
                self.sum()
            )),
            Some(budget) => Ok(budget),
            None if self.comfortable() < least => refuse(format!(
                "the smallest arena, {} MiB, does not fit in memory: {}; free some, or lower the context size",
                least / MIB,
                self.sum()
            )),
            None => Ok(self.comfortable().min(most)),
        }
    }
}
