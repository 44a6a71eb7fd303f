//! The chance that a drafted token is right, given that those before it were.

use super::estimate::Estimate;
use super::step_cost::LONGEST_DRAFT;

/// The longest match of each class, and the first guess of its chance.
const MATCH_CLASSES: [(usize, f64); 8] =
    [(1, 0.15), (2, 0.3), (3, 0.45), (5, 0.6), (8, 0.75), (14, 0.85), (31, 0.92), (usize::MAX, 0.96)];
const MATCH_WINDOW: f64 = 32.0;
const DRAFTERS_FIRST_GUESS: f64 = 0.75;
const DRAFTER_WINDOW: f64 = 32.0;
/// In steps. A drafter's chances are learnt only while it drafts.
const DRAFTER_MEMORY: f64 = 256.0;

/// For tokens that are looked up, by how long the match before them is. They are learnt even where nothing is drafted.
pub(super) struct MatchOdds([Estimate; MATCH_CLASSES.len()]);

impl MatchOdds {
    pub(super) fn new() -> Self {
        Self(MATCH_CLASSES.map(|(_, guess)| Estimate::guessing(guess)))
    }

    fn class_of(length: usize) -> usize {
        MATCH_CLASSES.partition_point(|&(longest, _)| longest < length)
    }

    pub(super) fn chance(&self, length: usize) -> f64 {
        self.0[Self::class_of(length)].value()
    }

    pub(super) fn note(&mut self, length: usize, was_right: bool) {
        self.0[Self::class_of(length)].add(f64::from(was_right), MATCH_WINDOW);
    }
}

/// For the user's own drafter, by place in the draft.
pub(super) struct DrafterOdds([Estimate; LONGEST_DRAFT]);

impl DrafterOdds {
    pub(super) fn new() -> Self {
        Self([Estimate::guessing(DRAFTERS_FIRST_GUESS); LONGEST_DRAFT])
    }

    pub(super) fn chance(&self, place: usize) -> f64 {
        self.0[place].value()
    }

    pub(super) fn note(&mut self, drafted: usize, accepted: usize) {
        for (place, estimate) in self.0.iter_mut().enumerate() {
            if place < drafted && place <= accepted {
                estimate.add(f64::from(place < accepted), DRAFTER_WINDOW);
            } else {
                estimate.age(DRAFTER_MEMORY);
            }
        }
    }
}
