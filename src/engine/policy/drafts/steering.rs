//! One request's steps, while it has the server to itself. Each call also tells how the step before has gone.

use std::ops::Range;
use std::time::Instant;

use super::lookup::{self, Match};
use super::odds::{DrafterOdds, MatchOdds};
use super::step_cost::StepCost;

/// After so many drafts in a row, a step goes without, as that is what they are measured against.
const MOST_DRAFTS_IN_A_ROW: u32 = 24;

/// The start of a step.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub request: i32,
    /// So far, with the prompt.
    pub tokens: usize,
    pub time: Instant,
}

#[derive(Clone, Copy)]
struct Step {
    start: Moment,
    drafted: usize,
    found: Option<Match>,
}

pub(crate) struct Steering {
    cost: StepCost,
    match_odds: MatchOdds,
    drafter_odds: DrafterOdds,
    last: Option<Step>,
    drafts_in_a_row: u32,
}

impl Steering {
    pub(crate) fn new() -> Self {
        Self {
            cost: StepCost::new(),
            match_odds: MatchOdds::new(),
            drafter_odds: DrafterOdds::new(),
            last: None,
            drafts_in_a_row: 0,
        }
    }

    /// The step before, unless others have come between.
    fn finish_step(&mut self, now: Moment) -> Option<Step> {
        let gained = |step: &Step| now.tokens.saturating_sub(step.start.tokens);
        let is_previous =
            |step: &Step| step.start.request == now.request && (1..=step.drafted + 1).contains(&gained(step));
        let step = self.last.take().filter(is_previous)?;
        self.cost.note(step.drafted, (now.time - step.start.time).as_secs_f64());
        self.drafts_in_a_row = if step.drafted == 0 { 0 } else { self.drafts_in_a_row + 1 };
        Some(step)
    }

    fn best_length(&self, most: usize, chance: impl Fn(usize) -> f64) -> usize {
        if self.drafts_in_a_row >= MOST_DRAFTS_IN_A_ROW { 0 } else { self.cost.best_length(most, chance) }
    }

    /// The tokens to draft, as a stretch of `tokens`, which are all of the request's so far.
    pub(crate) fn look_up(&mut self, now: Moment, tokens: &[i32], most: usize) -> Range<usize> {
        // What held for a file that was being copied says nothing of the next answer.
        if self.last.is_some_and(|step| step.start.request != now.request) {
            self.match_odds = MatchOdds::new();
        }
        let followed = self.finish_step(now).and_then(|step| self.follow(step, tokens));
        // The search is for a text that leaves one source for a better one, as it does after a short match.
        let searched = lookup::best_match(tokens);
        let found = [searched, followed].into_iter().flatten().max_by_key(|found| found.length);
        let draft = found.map_or(0..0, |Match { next, length }| {
            let most = most.min(tokens.len() - next);
            next..next + self.best_length(most, |place| self.match_odds.chance(length + place))
        });
        self.last = Some(Step { start: now, drafted: draft.len(), found });
        draft
    }

    /// Scores the last match against the tokens that have come since, and carries it on if it was right about them all.
    fn follow(&mut self, step: Step, tokens: &[i32]) -> Option<Match> {
        let mut found = step.found?;
        for &token in &tokens[step.start.tokens..] {
            let was_right = tokens[found.next] == token;
            self.match_odds.note(found.length, was_right);
            if !was_right {
                return None;
            }
            found = Match { next: found.next + 1, length: found.length + 1 };
        }
        Some(found)
    }

    /// The most that the user's own drafter should draft. `note_drafted` follows, unless that is nothing.
    pub(crate) fn limit(&mut self, now: Moment, most: usize) -> usize {
        if let Some(step) = self.finish_step(now) {
            self.drafter_odds.note(step.drafted, now.tokens - step.start.tokens - 1);
        }
        self.last = Some(Step { start: now, drafted: 0, found: None });
        self.best_length(most, |place| self.drafter_odds.chance(place))
    }

    pub(crate) fn note_drafted(&mut self, drafted: usize) {
        if let Some(step) = &mut self.last {
            step.drafted = drafted;
        }
    }
}
