//! Which of the coming layers' experts are worth reading early.
//!
//! A guess is graded by how far it clears the router's cut-off, and scored against the real routes, read or not. A
//! grade is read only while its record repays the disk time that it risks, so prefetch turns itself off where it loses.

use std::cmp::Reverse;

use crate::arena::Model;
use crate::cache::{Key, Routes, SCAN_TOKENS};
use crate::prefetch::router::{Router, Workspace};
use crate::tier::ram::schedule::{Schedule, Wish};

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

/// Seconds to read one expert, and seconds of compute per layer that a read could hide behind.
#[derive(Clone, Copy, Default)]
pub struct Pace {
    pub read: f32,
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

pub struct Forecaster {
    records: [[Record; GRADES]; DEPTH],
    unscored: Vec<Guess>,
    guesses: Vec<Guess>,
    wishes: Vec<Wish>,
    votes: Routes,
    workspace: Workspace,
    steps: u64,
}

impl Forecaster {
    pub fn new(model: &Model, most_experts: usize) -> Self {
        let widest = (0..model.layout.layers.len()).filter_map(|layer| model.router(layer)).map(Router::width).max();
        let most_guesses = DEPTH * MAX_RANKS * SCAN_TOKENS as usize;
        Self {
            records: [[Record { chance: 0.5, outcomes: 2.0 }; GRADES]; DEPTH],
            unscored: Vec::with_capacity(DEPTH * most_guesses),
            guesses: Vec::with_capacity(most_guesses),
            wishes: Vec::with_capacity(most_guesses.max(most_experts)),
            votes: Routes::new(most_experts),
            workspace: Workspace::new(widest.unwrap_or(0), most_experts),
            steps: 0,
        }
    }

    pub fn end_step(&mut self) {
        self.unscored.clear();
        self.steps += 1;
    }

    pub fn score(&mut self, model: &Model, routes: &Routes) {
        let keys = &model.layout.keys;
        for guess in self.unscored.extract_if(.., |guess| keys.layer(guess.key) <= routes.layer()) {
            if keys.layer(guess.key) == routes.layer() {
                let record = &mut self.records[guess.depth - 1][guess.grade];
                record.outcomes = (record.outcomes + 1.0).min(MEMORY);
                record.chance +=
                    (f32::from(routes.uses(keys.expert(guess.key)).count > 0) - record.chance) / record.outcomes;
            }
        }
    }

    /// Runs the coming routers on `layer`'s input. `is_resident` spares the layers that have nothing left to read.
    pub fn guess<'i>(
        &mut self,
        model: &Model,
        layer: usize,
        inputs: impl ExactSizeIterator<Item = &'i [f32]> + Clone,
        pace: Pace,
        is_resident: impl Fn(usize) -> bool,
    ) {
        self.guesses.clear();
        self.wishes.clear();
        let width = inputs.clone().next().map_or(0, <[f32]>::len);
        let is_scan = inputs.len() > SCAN_TOKENS as usize;
        for depth in 1..=if is_scan { 1 } else { DEPTH } {
            let target = layer + depth;
            let Some(router) = model.router(target).filter(|router| router.width() == width && !is_resident(target))
            else {
                continue;
            };
            if is_scan {
                return self.stream(model, layer, router, inputs);
            }
            let pays = self.records[depth - 1].iter().any(|record| record.chance > pace.break_even(depth));
            if !pays && !self.steps.is_multiple_of(PROBE_INTERVAL) {
                continue;
            }
            let top_k = (model.layout.layers[target].top_k as usize).min(MAX_RANKS);
            for input in inputs.clone() {
                let ranking = router.rank(input, model.router(layer), top_k + 1, &mut self.workspace);
                let cut_off = ranking.last().map_or(0.0, |&(score, _)| score);
                self.guesses.extend(ranking.iter().take(top_k).map(|&(score, expert)| Guess {
                    key: model.layout.keys.key(target, expert),
                    depth,
                    grade: (((score - cut_off) * GRADES_PER_DEVIATION) as usize).min(GRADES - 1),
                }));
            }
        }
        self.guesses.sort_unstable_by_key(|guess| (guess.depth, Reverse(guess.grade)));
        let wish = |guess: &Guess| Wish {
            key: guess.key,
            read: self.records[guess.depth - 1][guess.grade].chance > pace.break_even(guess.depth),
        };
        self.wishes.extend(self.guesses.iter().map(wish));
    }

    /// A prompt touches most of a layer, so ask for every expert that a sample of its tokens points to.
    fn stream<'i>(
        &mut self,
        model: &Model,
        layer: usize,
        router: &Router,
        inputs: impl ExactSizeIterator<Item = &'i [f32]>,
    ) {
        let (target, step) = (layer + 1, inputs.len().div_ceil(SAMPLED_TOKENS));
        // The fewer tokens are sampled, the further down each one's ranking the others' experts lie.
        let ranks = model.layout.layers[target].top_k as usize * step.min(3);
        self.votes.restart(target, 1);
        for input in inputs.step_by(step) {
            for (rank, &(_, expert)) in
                router.rank(input, model.router(layer), ranks, &mut self.workspace).iter().enumerate()
            {
                self.votes.add(expert, (ranks - rank) as u32);
            }
        }
        let keys = &model.layout.keys;
        self.wishes
            .extend(self.votes.experts().iter().map(|&expert| Wish { key: keys.key(target, expert), read: true }));
        self.wishes.sort_unstable_by_key(|wish| Reverse(self.votes.uses(keys.expert(wish.key)).count));
    }

    /// Hands the last guesses over. Returns whether any needs a read.
    pub fn submit(&mut self, schedule: &mut Schedule) -> bool {
        let room = self.unscored.capacity() - self.unscored.len();
        self.unscored.extend(self.guesses.iter().filter(|guess| !schedule.is_hit(guess.key)).take(room));
        schedule.wish(&self.wishes)
    }

    pub fn layers_ahead() -> usize {
        DEPTH
    }
}
