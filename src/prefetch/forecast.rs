//! Which of the coming layers' experts are worth reading early.
//!
//! A guess is graded by how far it clears the router's cut-off, and scored against the real routes, read or not. A
//! grade is read only while its record repays the disk time that it risks, so prefetch turns itself off where it loses.

use std::cmp::Reverse;
use std::sync::Arc;

use super::router::{RankBuffers, Router, Routers};
use crate::cache::layout::Layout;
use crate::cache::{Key, Routes, SCAN_TOKENS};
use crate::error::Result;
use crate::telemetry::KeySet;
use crate::tier::ram::{PrefetchHint, RamTier};

/// Layers ahead that are guessed.
const DEPTH: usize = 2;
const GRADES: usize = 12;
const GRADES_PER_DEVIATION: f32 = 8.0;
const MAX_RANKS: usize = 32;
/// A prompt's routes are forecast from this many of its tokens.
const SAMPLED_TOKENS: usize = 32;
/// A record averages about this many outcomes.
const MEMORY: f32 = 128.0;
/// What a wrong guess costs even on an idle disk, in reads: it evicts an expert, and takes CPU time and bandwidth.
const EVICTION_COST: f32 = 2.0;
/// While no grade is worth reading, one step in this many is still guessed, to keep the records current.
const PROBE_INTERVAL: u64 = 16;

/// What a read costs, and what it could hide behind.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pace {
    /// Seconds to read one expert.
    pub read: f32,
    /// Seconds of compute for each layer.
    pub compute: f32,
}

impl Pace {
    /// The chance of being right at which a guess `depth` layers ahead breaks even.
    fn break_even(self, depth: usize) -> f32 {
        let hidden = if self.read > self.compute && self.compute > 0.0 { self.compute / self.read } else { 1.0 };
        // A later layer gets another, better guess, so waiting for it loses less.
        let gain = hidden / depth as f32;
        let loss = 1.0 - hidden + EVICTION_COST;
        loss / (gain + loss)
    }
}

#[derive(Clone, Copy)]
struct Guess {
    key: Key,
    depth: usize,
    grade: usize,
}

/// How often guesses of one depth and grade were right, among those that needed a read.
#[derive(Clone, Copy)]
struct Record {
    chance: f32,
    outcomes: f32,
}

type Records = [[Record; GRADES]; DEPTH];

const NO_RECORDS: Records = [[Record { chance: 0.5, outcomes: 2.0 }; GRADES]; DEPTH];

pub(crate) struct Forecaster {
    layout: Arc<Layout>,
    routers: Arc<Routers>,
    /// For batches like the last. A guess for one of several tokens is often right by another's luck, so those and single
    /// tokens have records of their own.
    records: Records,
    other_records: Records,
    has_one_token: bool,
    unscored: Vec<Guess>,
    guesses: Vec<Guess>,
    /// One for each guess, or for a prompt, hints with no guess behind them.
    hints: Vec<PrefetchHint>,
    votes: Routes,
    buffers: RankBuffers,
    steps: u64,
}

impl Forecaster {
    pub(crate) fn new(layout: Arc<Layout>, routers: Arc<Routers>) -> Self {
        let most_experts = layout.most_experts();
        let most_guesses = DEPTH * MAX_RANKS * SCAN_TOKENS as usize;
        Self {
            records: NO_RECORDS,
            other_records: NO_RECORDS,
            has_one_token: true,
            unscored: Vec::with_capacity(DEPTH * most_guesses),
            guesses: Vec::with_capacity(most_guesses),
            hints: Vec::with_capacity(most_guesses.max(most_experts)),
            votes: Routes::new(most_experts),
            buffers: RankBuffers::new(routers.widest(), most_experts),
            steps: 0,
            layout,
            routers,
        }
    }

    pub(crate) fn end_step(&mut self) {
        self.unscored.clear();
        self.steps += 1;
    }

    /// Holds the guesses for this layer against its real routes.
    pub(crate) fn score(&mut self, routes: &Routes) {
        if self.has_one_token != (routes.tokens() == 1) {
            self.has_one_token = !self.has_one_token;
            std::mem::swap(&mut self.records, &mut self.other_records);
        }
        let keys = &self.layout.keys;
        for guess in self.unscored.extract_if(.., |guess| keys.layer(guess.key) <= routes.layer()) {
            if keys.layer(guess.key) == routes.layer() {
                let was_right = routes.uses(keys.expert(guess.key)).count > 0;
                let record = &mut self.records[guess.depth - 1][guess.grade];
                record.outcomes = (record.outcomes + 1.0).min(MEMORY);
                record.chance += (f32::from(was_right) - record.chance) / record.outcomes;
            }
        }
    }

    /// Runs the coming routers on `layer`'s input, and gives the tier their hints.
    pub(crate) fn prefetch<'i>(
        &mut self,
        ram: &RamTier,
        in_l1: &KeySet,
        layer: usize,
        inputs: impl ExactSizeIterator<Item = &'i [f32]> + Clone,
        pace: Pace,
    ) -> Result<()> {
        self.guesses.clear();
        self.hints.clear();
        if inputs.len() > SCAN_TOKENS as usize {
            self.hint_for_prompt(ram, layer, inputs);
        } else {
            for depth in 1..=DEPTH {
                self.guess(ram, layer, depth, inputs.clone(), pace);
            }
            self.guesses.retain(|guess| !in_l1.contains(guess.key));
            self.hint_for_guesses(pace);
        }
        ram.hint(&mut self.hints)?;
        for (&guess, hint) in self.guesses.iter().zip(&self.hints) {
            if !hint.was_hit && self.unscored.len() < self.unscored.capacity() {
                self.unscored.push(guess);
            }
        }
        Ok(())
    }

    fn is_guessing(&self, depth: usize, pace: Pace) -> bool {
        let any_grade_pays = self.records[depth - 1].iter().any(|record| record.chance > pace.break_even(depth));
        any_grade_pays || self.steps.is_multiple_of(PROBE_INTERVAL)
    }

    pub(crate) fn would_guess(&self, ram: &RamTier, layer: usize, width: usize, pace: Pace) -> bool {
        let has_router = |depth| router_worth_running(&self.routers, ram, layer + depth, width).is_some();
        (1..=DEPTH).any(|depth| self.is_guessing(depth, pace) && has_router(depth))
    }

    fn guess<'i>(
        &mut self,
        ram: &RamTier,
        layer: usize,
        depth: usize,
        inputs: impl Iterator<Item = &'i [f32]> + Clone,
        pace: Pace,
    ) {
        if !self.is_guessing(depth, pace) {
            return;
        }
        let target = layer + depth;
        let Some(router) = router_worth_running(&self.routers, ram, target, width_of(inputs.clone())) else { return };
        let top_k = (self.layout.layers[target].top_k as usize).min(MAX_RANKS);
        for input in inputs {
            let ranking = router.rank(input, self.routers.get(layer), top_k + 1, &mut self.buffers);
            let cut_off = ranking.last().map_or(0.0, |ranked| ranked.score);
            for ranked in ranking.iter().take(top_k) {
                let grade = (((ranked.score - cut_off) * GRADES_PER_DEVIATION) as usize).min(GRADES - 1);
                self.guesses.push(Guess { key: self.layout.keys.key(target, ranked.expert), depth, grade });
            }
        }
    }

    fn hint_for_guesses(&mut self, pace: Pace) {
        self.guesses.sort_unstable_by_key(|guess| (guess.depth, Reverse(guess.grade)));
        for guess in &self.guesses {
            let is_worth_reading = self.records[guess.depth - 1][guess.grade].chance > pace.break_even(guess.depth);
            self.hints.push(PrefetchHint { key: guess.key, is_worth_reading, was_hit: false });
        }
    }

    /// A prompt touches most of a layer, so ask for every expert that a sample of its tokens points to.
    fn hint_for_prompt<'i>(
        &mut self,
        ram: &RamTier,
        layer: usize,
        inputs: impl ExactSizeIterator<Item = &'i [f32]> + Clone,
    ) {
        let target = layer + 1;
        let Some(router) = router_worth_running(&self.routers, ram, target, width_of(inputs.clone())) else { return };
        let step = inputs.len().div_ceil(SAMPLED_TOKENS);
        // The fewer tokens are sampled, the further down each one's ranking the others' experts lie.
        let ranks = self.layout.layers[target].top_k as usize * step.min(3);
        self.votes.restart(target, 1);
        for input in inputs.step_by(step) {
            let ranking = router.rank(input, self.routers.get(layer), ranks, &mut self.buffers);
            for (rank, ranked) in ranking.iter().enumerate() {
                self.votes.add(ranked.expert, (ranks - rank) as u32);
            }
        }
        let keys = &self.layout.keys;
        for &expert in self.votes.experts() {
            self.hints.push(PrefetchHint { key: keys.key(target, expert), is_worth_reading: true, was_hit: false });
        }
        self.hints.sort_unstable_by_key(|hint| Reverse(self.votes.uses(keys.expert(hint.key)).count));
    }
}

fn width_of<'i>(mut inputs: impl Iterator<Item = &'i [f32]>) -> usize {
    inputs.next().map_or(0, <[f32]>::len)
}

/// The layer's router, if it takes inputs of this width and the layer has anything left to read.
fn router_worth_running<'r>(routers: &'r Routers, ram: &RamTier, layer: usize, width: usize) -> Option<&'r Router> {
    routers.get(layer).filter(|router| router.width() == width && !ram.has_all_of(layer))
}
