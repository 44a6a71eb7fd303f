//! Recorded routes, run through the cache core from cold, and through Belady's optimum.

use std::collections::BTreeSet;

use super::simulated_cache::SimulatedCache;
use crate::cache::layout::{MAX_EXPERTS, MAX_EXPERTS_PER_LAYER, MAX_LAYERS};
use crate::cache::policy::PolicyKind;
use crate::cache::{Keys, PoolShape, Routes};
use crate::error::{Code, Error, Result};

const MAX_ROUTES: usize = 1 << 26;

/// The experts that each token routed to, layer by layer. A layer's routes are one batch: all are resident at once.
#[derive(Default)]
pub struct Trace {
    routes: Vec<u16>,
    /// Where each batch ends in `routes`.
    ends: Vec<u32>,
    layers: usize,
    experts: u32,
    top_k: usize,
}

impl Trace {
    /// Adds a token. An expert that a layer lists twice counts once.
    pub fn push(&mut self, layers: &[Vec<u32>]) -> Result<()> {
        if self.layers != 0 && layers.len() != self.layers {
            return Err(Error::invalid(format!(
                "it has {} layers, and the first token has {}",
                layers.len(),
                self.layers
            )));
        }
        let experts = layers.iter().flatten().map(|id| id.saturating_add(1)).fold(self.experts, u32::max);
        for (what, count, most) in [
            ("layers", layers.len(), MAX_LAYERS),
            ("experts in a layer", experts as usize, MAX_EXPERTS_PER_LAYER as usize),
            ("experts in all", experts as usize * layers.len(), MAX_EXPERTS),
            ("routes", self.routes.len().max(self.ends.len()) + layers.iter().map(Vec::len).sum::<usize>(), MAX_ROUTES),
        ] {
            if !(1..=most).contains(&count) {
                return Err(Error::new(Code::Limit, format!("{count} {what}: the limit is 1 to {most}")));
            }
        }
        self.layers = layers.len();
        self.experts = experts;
        let mut distinct = Routes::new(experts as usize);
        for ids in layers {
            distinct.restart(0, 1);
            for &id in ids {
                distinct.add(id, 1);
            }
            self.routes.extend(distinct.experts().iter().map(|&id| id as u16));
            self.ends.push(self.routes.len() as u32);
            self.top_k = self.top_k.max(distinct.experts().len());
        }
        Ok(())
    }

    /// How many have been added.
    pub fn tokens(&self) -> usize {
        self.ends.len() / self.layers.max(1)
    }

    /// In each token.
    pub fn layers(&self) -> usize {
        self.layers
    }

    /// In each layer, as far as the trace shows: one more than the highest number.
    pub fn experts(&self) -> u32 {
        self.experts
    }

    /// The fewest slots that can hold any one batch.
    pub fn top_k(&self) -> u32 {
        self.top_k as u32
    }

    /// Each batch's layer, and its range of `routes`.
    fn batches(&self) -> impl DoubleEndedIterator<Item = (usize, std::ops::Range<usize>)> {
        let start = |batch: usize| batch.checked_sub(1).map_or(0, |before| self.ends[before] as usize);
        (0..self.ends.len()).map(move |batch| (batch % self.layers, start(batch)..self.ends[batch] as usize))
    }

    fn keys_for(&self, slots: u32) -> Result<Keys> {
        if self.routes.is_empty() {
            return Err(Error::invalid("the trace has no routes"));
        }
        if slots < self.top_k() {
            return Err(Error::new(
                Code::BudgetTooSmall,
                format!("{slots} slots are too few: a layer routes to {}", self.top_k),
            ));
        }
        Ok(Keys::new(vec![self.experts; self.layers]))
    }

    /// The share of routes that needed a read.
    pub fn miss_rate(&self, slots: u32, policy: PolicyKind) -> Result<f64> {
        let keys = self.keys_for(slots)?;
        let shape = PoolShape { layers: (0..self.layers).collect(), slots: slots.min(keys.count() as u32) };
        let mut cache = SimulatedCache::new(&keys, &[shape], policy);
        let mut routes = Routes::new(self.experts as usize);
        let mut misses = 0;
        for (layer, range) in self.batches() {
            routes.restart(layer, 1);
            for &expert in &self.routes[range] {
                routes.add(expert.into(), 1);
            }
            misses += cache.serve(&routes);
        }
        Ok(f64::from(misses) / self.routes.len() as f64)
    }

    /// The least that any policy could miss, by keeping after each batch the experts whose next uses are soonest.
    pub fn belady_miss_rate(&self, slots: u32) -> Result<f64> {
        let keys = self.keys_for(slots)?;
        let key_at = |layer: usize, at: usize| keys.key(layer, self.routes[at].into());
        let mut upcoming = vec![u32::MAX; keys.count()];
        let mut next_use = vec![0; self.routes.len()];
        for (layer, range) in self.batches().rev() {
            for at in range {
                let key = key_at(layer, at) as usize;
                next_use[at] = upcoming[key];
                upcoming[key] = at as u32;
            }
        }
        let mut residents = BTreeSet::new();
        let mut misses = 0;
        for (layer, range) in self.batches() {
            for at in range.clone() {
                let was_resident = residents.remove(&(at as u32, key_at(layer, at)));
                misses += usize::from(!was_resident);
            }
            residents.extend(range.map(|at| (next_use[at], key_at(layer, at))));
            while residents.len() > slots as usize {
                residents.pop_last();
            }
        }
        Ok(misses as f64 / self.routes.len() as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_textbook_sequence_misses_as_the_textbook_says() {
        let mut trace = Trace::default();
        for page in [7, 0, 1, 2, 0, 3, 0, 4, 2, 3, 0, 3, 2, 1, 2, 0, 1, 7, 0, 1] {
            trace.push(&[vec![page, page]]).unwrap();
        }
        // The textbook has nine, as it must keep the 4 that is never used again.
        assert_eq!(trace.belady_miss_rate(3).unwrap(), 8.0 / 20.0);
        assert_eq!(trace.miss_rate(3, PolicyKind::Lru).unwrap(), 12.0 / 20.0);
    }

    #[test]
    fn no_policy_beats_belady() {
        for seed in 0..20 {
            let (mut random, mut trace) = (fastrand::Rng::with_seed(seed), Trace::default());
            for _ in 0..60 {
                trace
                    .push(&[(); 3].map(|()| (0..3).map(|_| random.u32(0..10).min(random.u32(0..10))).collect()))
                    .unwrap();
            }
            let slots = random.u32(3..30);
            for &policy in PolicyKind::ALL {
                assert!(trace.miss_rate(slots, policy).unwrap() >= trace.belady_miss_rate(slots).unwrap());
            }
        }
    }
}
