//! The default policy: evict the expert whose next use is expected latest.
//!
//! That is the distance to its layer, in tokens, plus (1 - p) / p tokens, where p is its chance of being routed per
//! token. Averages decay lazily and victims are sampled, so no step depends on the number of experts.

use super::Policy;
use crate::cache::{Key, Keys, SCAN_TOKENS, Uses};

const SLOW_HALF_LIFE: f32 = 32.0;
const FAST_HALF_LIFE: f32 = 2.0;
const SLOW_SHARE: f32 = 0.65;
/// The distance is certain and the chance is only an estimate, so the distance counts for more.
const DISTANCE_WEIGHT: f32 = 2.0;
/// Ages beyond this many tokens all decay alike.
const OLDEST: usize = 1023;
const SAMPLED_WARM: usize = 48;
const SAMPLED_COLD: usize = 16;

#[derive(Clone, Copy, Default)]
struct Averages {
    slow: f32,
    fast: f32,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    averages: Averages,
    /// The layer's clock when the averages were brought up to date.
    updated: u32,
    layer: u16,
    is_cold: bool,
    position: u32,
}

pub struct Reuse {
    entries: Vec<Entry>,
    /// Tokens that each layer has seen.
    clocks: Vec<u32>,
    current_layer: usize,
    decay: Vec<Averages>,
    /// Idle experts. Those that went idle looking worse than the last victim, as most of a scan's do, are kept apart:
    /// they are too few for a sample of everything to find.
    warm: Vec<Key>,
    cold: Vec<Key>,
    last_victim_wait: f32,
    random: u64,
}

impl Reuse {
    pub fn new(keys: &Keys, slots: u32) -> Self {
        let after = |age: usize, half_life: f32| (-(age as f32) / half_life).max(-60.0).exp2();
        Self {
            entries: (0..keys.count() as Key)
                .map(|key| Entry { layer: keys.layer(key) as u16, ..Entry::default() })
                .collect(),
            clocks: vec![0; keys.layers()],
            current_layer: 0,
            decay: (0..=OLDEST)
                .map(|age| Averages { slow: after(age, SLOW_HALF_LIFE), fast: after(age, FAST_HALF_LIFE) })
                .collect(),
            warm: Vec::with_capacity(slots as usize),
            cold: Vec::with_capacity(slots as usize),
            last_victim_wait: f32::INFINITY,
            random: 1,
        }
    }

    fn averages(&self, entry: &Entry) -> Averages {
        let age = self.clocks[entry.layer as usize].wrapping_sub(entry.updated);
        let decay = self.decay[(age as usize).min(OLDEST)];
        Averages { slow: entry.averages.slow * decay.slow, fast: entry.averages.fast * decay.fast }
    }

    /// Tokens until the expert is next expected.
    fn expected_wait(&self, key: Key) -> f32 {
        let entry = &self.entries[key as usize];
        let Averages { slow, fast } = self.averages(entry);
        let chance = (SLOW_SHARE * slow + (1.0 - SLOW_SHARE) * fast).max(1e-5);
        let (layer, layers) = (entry.layer as usize, self.clocks.len());
        let ahead = if layer > self.current_layer { layer } else { layer + layers } - self.current_layer;
        DISTANCE_WEIGHT * ahead as f32 / layers as f32 + (1.0 - chance) / chance
    }

    fn latest_of(&self, idle: &[Key], samples: usize) -> Option<(f32, Key)> {
        // Evenly spaced from a random start: every member when there are few, and never one twice.
        let samples = samples.min(idle.len());
        let step = idle.len().checked_div(samples)?;
        let start = (self.random >> 33) as usize % idle.len();
        let wrap = |at: usize| if at < idle.len() { at } else { at - idle.len() };
        let keys = (0..samples).map(|sample| idle[wrap(start + sample * step)]);
        keys.map(|key| (self.expected_wait(key), key)).reduce(later)
    }
}

fn later(a: (f32, Key), b: (f32, Key)) -> (f32, Key) {
    if b.0 > a.0 { b } else { a }
}

impl Policy for Reuse {
    fn advance(&mut self, layer: usize, tokens: u32) {
        self.current_layer = layer;
        self.clocks[layer] = self.clocks[layer].wrapping_add(tokens.min(SCAN_TOKENS));
    }

    fn record(&mut self, key: Key, uses: Uses) {
        let mut averages = self.averages(&self.entries[key as usize]);
        let share = (uses.count as f32 / uses.tokens as f32).min(1.0);
        let kept = self.decay[uses.tokens.min(SCAN_TOKENS) as usize];
        averages.slow += share * (1.0 - kept.slow);
        averages.fast += share * (1.0 - kept.fast);
        let entry = &mut self.entries[key as usize];
        (entry.averages, entry.updated) = (averages, self.clocks[entry.layer as usize]);
    }

    fn offer(&mut self, key: Key) {
        let is_cold = self.expected_wait(key) >= self.last_victim_wait;
        let idle = if is_cold { &mut self.cold } else { &mut self.warm };
        let entry = &mut self.entries[key as usize];
        (entry.is_cold, entry.position) = (is_cold, idle.len() as u32);
        idle.push(key);
    }

    fn withdraw(&mut self, key: Key) {
        let Entry { is_cold, position, .. } = self.entries[key as usize];
        let idle = if is_cold { &mut self.cold } else { &mut self.warm };
        idle.swap_remove(position as usize);
        if let Some(&moved) = idle.get(position as usize) {
            self.entries[moved as usize].position = position;
        }
    }

    fn admits(&self, candidate: Key, victim: Key) -> bool {
        self.expected_wait(candidate) < self.expected_wait(victim)
    }

    fn victim(&mut self) -> Option<Key> {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let warm = self.latest_of(&self.warm, SAMPLED_WARM);
        if let Some((wait, _)) = warm {
            self.last_victim_wait = wait;
        }
        warm.into_iter().chain(self.latest_of(&self.cold, SAMPLED_COLD)).reduce(later).map(|(_, key)| key)
    }
}
