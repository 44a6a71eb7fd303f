//! How an arena is cut into slots.

use crate::MIB;
use crate::cache::PoolShape;
use crate::cache::layout::{Layer, Layout};
use crate::error::{Code, Error, Result};

/// Layers share a pool if they fill its slots at least this far.
const LEAST_FILL: f64 = 0.97;
/// At most one slot in this many is a spare.
const SPARE_SHARE: u32 = 16;

#[derive(Clone, Debug)]
pub(crate) struct Pool {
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

    pub(crate) fn is_complete(&self) -> bool {
        self.shape.slots == self.experts
    }

    /// The slots to hold back for write-backs: enough for two layers' evictions, where the pool can afford it.
    pub(crate) fn spares(&self) -> u32 {
        if self.is_complete() {
            return 0;
        }
        let affordable = self.shape.slots.div_ceil(SPARE_SHARE).min(self.shape.slots - self.least_slots);
        affordable.min(2 * self.least_slots)
    }

    pub(crate) fn bytes(&self, slots: u32) -> u64 {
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

fn least_bytes(pools: &[Pool]) -> u64 {
    pools.iter().map(|pool| pool.bytes(pool.least_slots)).sum()
}

/// Gives each pool the same share of its experts, as far as whole slots allow.
pub(crate) fn divide(layout: &Layout, budget: u64) -> Result<Vec<Pool>> {
    ArenaLimits::of(layout).check(budget)?;
    let mut pools = pools_by_size(layout);
    if budget < least_bytes(&pools) {
        pools = vec![one_pool(layout)];
    }
    for pool in &mut pools {
        pool.shape.slots = pool.least_slots;
    }
    let mut left = budget - least_bytes(&pools);
    let share = |pool: &Pool| f64::from(pool.shape.slots) / f64::from(pool.experts);
    loop {
        let growable = pools.iter_mut().filter(|pool| !pool.is_complete() && pool.bytes(1) <= left);
        let Some(pool) = growable.min_by(|a, b| share(a).total_cmp(&share(b))) else { return Ok(pools) };
        pool.shape.slots += 1;
        left -= pool.bytes(1);
    }
}

/// The least budget that works for a model, and the one that holds every expert.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ArenaLimits {
    /// Room for one token's experts in any one layer.
    pub smallest: u64,
    /// The same in each pool, which an arena that may grow cannot go below.
    pub smallest_elastic: u64,
    /// Room for every expert.
    pub full: u64,
}

impl ArenaLimits {
    /// From the layers alone, so that the files need not be there. It fails if a layer is beyond the library's limits.
    pub fn of_layers(layers: &[Layer]) -> Result<Self> {
        let files = layers.iter().flat_map(|layer| &layer.parts).map(|part| part.file as usize + 1).max();
        Ok(Self::of(&Layout::new(layers, files.unwrap_or(1))?))
    }

    pub(crate) fn of(layout: &Layout) -> Self {
        let full = pools_by_size(layout).iter().map(|pool| pool.bytes(pool.experts)).sum();
        let pool = one_pool(layout);
        let smallest = pool.bytes(pool.least_slots).min(full);
        Self { smallest, smallest_elastic: least_bytes(&pools_by_size(layout)).max(smallest), full }
    }

    /// Fails if `budget` is too small, naming the smallest that works.
    pub fn check(self, budget: u64) -> Result<()> {
        if budget >= self.smallest {
            return Ok(());
        }
        let given = budget / MIB;
        let smallest = self.smallest.div_ceil(MIB);
        let message = format!("a budget of {given} MiB is too small: the smallest that works is {smallest} MiB");
        Err(Error::new(Code::BudgetTooSmall, message))
    }
}
