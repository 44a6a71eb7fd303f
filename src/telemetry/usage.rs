//! How much each expert is used, for the map, the warm profile and the SSD tier. It takes no lock.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use crate::cache::{Key, Keys, Routes, SCAN_TOKENS};

/// A layer's heat halves after so many tokens, so that it follows today's work and cannot overflow.
const HALF_LIFE_TOKENS: u32 = 4096;

/// Sessions that run side by side can lose an update of heat, which is only an estimate anyway.
pub(crate) struct Usage {
    keys: Keys,
    uses: Vec<AtomicU64>,
    heat: Vec<AtomicU32>,
    batches: AtomicU64,
    /// By layer.
    tokens_since_halving: Vec<AtomicU32>,
}

impl Usage {
    pub(crate) fn new(keys: &Keys) -> Self {
        Self {
            keys: keys.clone(),
            uses: (0..keys.count()).map(|_| AtomicU64::new(0)).collect(),
            heat: (0..keys.count()).map(|_| AtomicU32::new(0)).collect(),
            batches: AtomicU64::new(0),
            tokens_since_halving: (0..keys.layers()).map(|_| AtomicU32::new(0)).collect(),
        }
    }

    pub(crate) fn record(&self, routes: &Routes) {
        self.batches.fetch_add(1, Relaxed);
        let layer = routes.layer();
        for &expert in routes.experts() {
            let key = self.keys.key(layer, expert);
            let weight = routes.uses(expert).weight();
            self.uses[key as usize].fetch_add(weight.into(), Relaxed);
            self.set_heat(key, self.heat(key).saturating_add(weight));
        }
        let counted = &self.tokens_since_halving[layer];
        let mut tokens = counted.load(Relaxed) + routes.tokens().min(SCAN_TOKENS);
        if tokens >= HALF_LIFE_TOKENS {
            for key in self.keys.of_layer(layer) {
                self.set_heat(key, self.heat(key) / 2);
            }
            tokens = 0;
        }
        counted.store(tokens, Relaxed);
    }

    /// Since the arena was made.
    pub(crate) fn uses(&self, key: Key) -> u64 {
        self.uses[key as usize].load(Relaxed)
    }

    /// One for each layer of each batch.
    pub(crate) fn batches(&self) -> u64 {
        self.batches.load(Relaxed)
    }

    /// Recent uses, which a warm profile starts off.
    pub(crate) fn heat(&self, key: Key) -> u32 {
        self.heat[key as usize].load(Relaxed)
    }

    pub(crate) fn set_heat(&self, key: Key, heat: u32) {
        self.heat[key as usize].store(heat, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(usage: &Usage, expert: u32, count: u32) {
        let mut routes = Routes::new(2);
        routes.restart(0, 1);
        routes.add(expert, count);
        usage.record(&routes);
    }

    #[test]
    fn counting_goes_on_where_a_float_would_stop() {
        let usage = Usage::new(&Keys::new([2]));
        record(&usage, 0, 1 << 24);
        record(&usage, 0, 1);
        assert_eq!(usage.uses(0), (1 << 24) + 1);
    }

    #[test]
    fn recent_use_outweighs_more_use_long_ago() {
        let usage = Usage::new(&Keys::new([2]));
        for token in 0..12 * HALF_LIFE_TOKENS {
            record(&usage, u32::from(token >= 10 * HALF_LIFE_TOKENS), 1);
        }
        assert!(usage.uses(0) > usage.uses(1));
        assert!(usage.heat(0) < usage.heat(1));
    }
}
