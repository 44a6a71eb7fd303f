//! The default policy: evict the expert whose next use is expected latest.
//!
//! That is the distance to its layer, in tokens, plus (1 - next) / later tokens, where `next` is its chance of being
//! routed at that layer's next turn and `later` its chance per token after that. Both blend its own recent use with its
//! use by the past tokens that most resemble this one. Records age lazily and victims are sampled, so no step depends on
//! the number of experts. The constants were fitted with `expert-arena replay`.

use super::interface::Policy;
use super::lookalikes::{History, Lookalikes};
use crate::cache::keys::{Key, Keys};
use crate::cache::routes::{SCAN_TOKENS, Uses};

const SLOW_HALF_LIFE: f32 = 12.0;
const FAST_HALF_LIFE: f32 = 0.45;
/// The weights of the signals, in the order of `Reuse::signals`: for a layer that this token has yet to reach, for one
/// that it has passed, and for the tokens after that.
const NEXT_IF_AHEAD: Signals = [0.15, 0.18, 0.0, 0.3, 0.4, 0.0];
const NEXT_IF_PASSED: Signals = [0.25, 0.15, 0.0, 0.1, 0.42, 0.0];
const LATER: Signals = [0.1, 0.5, 0.2, 0.0, 0.15, 0.1];
const LEAST_CHANCE: f32 = 0.002;
/// The distance is certain and the chance is only an estimate, so the distance counts for more.
const DISTANCE_WEIGHT: f32 = 2.0;
/// A scan ages the records by this many tokens.
const SCAN_WEIGHT: u32 = 8;
/// Ages beyond this many tokens all decay alike.
const OLDEST: usize = 255;
const SAMPLED_WARM: usize = 48;
const SAMPLED_COLD: usize = 16;

type Signals = [f32; 6];

#[derive(Clone, Copy, Default)]
struct Averages {
    slow: f32,
    fast: f32,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    history: History,
    averages: Averages,
    /// The layer's clock when those were brought up to date.
    updated: u32,
    layer: u16,
    is_cold: bool,
}

pub(super) struct Reuse {
    entries: Vec<Entry>,
    /// Where each idle expert is in its list.
    positions: Vec<u32>,
    /// Tokens that each layer has seen.
    clocks: Vec<u32>,
    current_layer: usize,
    decay: Vec<Averages>,
    lookalikes: Lookalikes,
    /// Idle experts. Those that went idle looking worse than the last victim, as most of a scan's do, are kept apart:
    /// they are too few for a sample of everything to find.
    warm: Vec<Key>,
    cold: Vec<Key>,
    last_victim_wait: f32,
    random: u64,
}

impl Reuse {
    pub(super) fn new(keys: &Keys, slots: u32) -> Self {
        let after = |age: usize, half_life: f32| (-(age as f32) / half_life).max(-60.0).exp2();
        Self {
            entries: (0..keys.count() as Key)
                .map(|key| Entry { layer: keys.layer(key) as u16, ..Entry::default() })
                .collect(),
            positions: vec![0; keys.count()],
            clocks: vec![0; keys.layers()],
            current_layer: 0,
            decay: (0..=OLDEST)
                .map(|age| Averages { slow: after(age, SLOW_HALF_LIFE), fast: after(age, FAST_HALF_LIFE) })
                .collect(),
            lookalikes: Lookalikes::new(keys.layers()),
            warm: Vec::with_capacity(slots as usize),
            cold: Vec::with_capacity(slots as usize),
            last_victim_wait: f32::INFINITY,
            random: 1,
        }
    }

    /// The expert's entry as of its layer's clock.
    fn aged(&self, key: Key) -> Entry {
        let entry = self.entries[key as usize];
        let updated = self.clocks[entry.layer as usize];
        let age = updated.wrapping_sub(entry.updated);
        let decay = self.decay[(age as usize).min(OLDEST)];
        let averages = Averages { slow: entry.averages.slow * decay.slow, fast: entry.averages.fast * decay.fast };
        Entry { history: entry.history.unbounded_shl(age), averages, updated, ..entry }
    }

    /// Each is a share of some tokens that routed to the expert.
    fn signals(&self, entry: &Entry) -> Signals {
        let [closest, close, after_close] = self.lookalikes.shares(entry.history);
        let remembered = entry.history.count_ones() as f32 / History::BITS as f32;
        [entry.averages.fast, entry.averages.slow, remembered, closest, close, after_close]
    }

    /// Tokens until the expert is next expected.
    fn expected_wait(&self, key: Key) -> f32 {
        let entry = self.aged(key);
        let layer = entry.layer as usize;
        let layers = self.clocks.len();
        let signals = self.signals(&entry);
        let blend = |weights: Signals| weights.iter().zip(signals).map(|(weight, signal)| weight * signal).sum::<f32>();
        let is_ahead = layer > self.current_layer;
        let turn = if is_ahead { layer } else { layer + layers };
        let next = if is_ahead { NEXT_IF_AHEAD } else { NEXT_IF_PASSED };
        let distance = (turn - self.current_layer) as f32 / layers as f32;
        DISTANCE_WEIGHT * distance + (1.0 - blend(next)).max(0.0) / (blend(LATER) + LEAST_CHANCE)
    }

    fn latest_of(&self, idle: &[Key], samples: usize) -> Option<Candidate> {
        // Evenly spaced from a random start: every member when there are few, and never one twice.
        let samples = samples.min(idle.len());
        let step = idle.len().checked_div(samples)?;
        let start = (self.random >> 33) as usize % idle.len();
        let wrap = |at: usize| if at < idle.len() { at } else { at - idle.len() };
        let keys = (0..samples).map(|sample| idle[wrap(start + sample * step)]);
        keys.map(|key| Candidate { key, wait: self.expected_wait(key) }).reduce(later)
    }
}

#[derive(Clone, Copy)]
struct Candidate {
    key: Key,
    wait: f32,
}

fn later(a: Candidate, b: Candidate) -> Candidate {
    if b.wait > a.wait { b } else { a }
}

impl Policy for Reuse {
    fn advance(&mut self, layer: usize, tokens: u32) {
        self.lookalikes.advance(layer <= self.current_layer);
        self.current_layer = layer;
        self.clocks[layer] = self.clocks[layer].wrapping_add(if tokens > SCAN_TOKENS { SCAN_WEIGHT } else { 1 });
    }

    fn record(&mut self, key: Key, uses: Uses) {
        let mut entry = self.aged(key);
        // A small batch is one step, like a token. A scan says only how often each expert is wanted.
        if uses.is_scan() {
            let share = (uses.count as f32 / uses.tokens as f32).min(1.0);
            entry.averages.slow += share * (1.0 - self.decay[SCAN_WEIGHT as usize].slow);
        } else {
            self.lookalikes.routed(entry.history >> 1);
            entry.history |= 1;
            entry.averages.slow += 1.0 - self.decay[1].slow;
            entry.averages.fast += 1.0 - self.decay[1].fast;
        }
        self.entries[key as usize] = entry;
    }

    fn recorded(&mut self) {
        self.lookalikes.choose();
    }

    fn offer(&mut self, key: Key) {
        let is_cold = self.expected_wait(key) >= self.last_victim_wait;
        let idle = if is_cold { &mut self.cold } else { &mut self.warm };
        self.entries[key as usize].is_cold = is_cold;
        self.positions[key as usize] = idle.len() as u32;
        idle.push(key);
    }

    fn withdraw(&mut self, key: Key) {
        let position = self.positions[key as usize];
        let idle = if self.entries[key as usize].is_cold { &mut self.cold } else { &mut self.warm };
        idle.swap_remove(position as usize);
        if let Some(&moved) = idle.get(position as usize) {
            self.positions[moved as usize] = position;
        }
    }

    fn admits(&self, candidate: Key, victim: Key) -> bool {
        self.expected_wait(candidate) < self.expected_wait(victim)
    }

    fn victim(&mut self) -> Option<Key> {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let warm = self.latest_of(&self.warm, SAMPLED_WARM);
        if let Some(warm) = warm {
            self.last_victim_wait = warm.wait;
        }
        let cold = self.latest_of(&self.cold, SAMPLED_COLD);
        let victim = warm.into_iter().chain(cold).reduce(later)?;
        Some(victim.key)
    }
}
