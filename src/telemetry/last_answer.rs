//! What the latest answer has cost. No host says where one begins, so that is told from the steps.

use std::time::{Duration, Instant};

use serde::Serialize;

/// No host rests so long between two steps of one answer.
const PAUSE_BETWEEN_ANSWERS: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Cost {
    /// In L1 or L2.
    pub hits: u64,
    pub misses: u64,
    /// From the model's files and the SSD tier.
    pub bytes_read: u64,
    pub stall_seconds: f64,
}

impl Cost {
    fn since(self, earlier: Self) -> Self {
        Self {
            hits: self.hits - earlier.hits,
            misses: self.misses - earlier.misses,
            bytes_read: self.bytes_read - earlier.bytes_read,
            stall_seconds: self.stall_seconds - earlier.stall_seconds,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StepKind {
    /// One token, or one and a draft of those after it.
    Decode,
    /// A prompt's tokens, or those of several answers that overlap.
    Batch,
}

#[derive(Clone, Copy)]
pub(crate) struct TokenPlace {
    pub sequence: i32,
    pub position: i32,
}

#[derive(Clone, Copy)]
struct Step {
    kind: StepKind,
    total_before: Cost,
    place: Option<TokenPlace>,
    ended: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct LastAnswer {
    /// The cost of everything before the answer.
    total_before: Option<Cost>,
    step: Option<Step>,
    place_in_step_before: Option<TokenPlace>,
}

impl LastAnswer {
    /// `total` is the cost of everything so far.
    pub(crate) fn begin_step(&mut self, kind: StepKind, total: Cost, now: Instant) {
        let goes_on = self.step.is_some_and(|before| {
            let is_new_prompt = before.kind == StepKind::Decode && kind == StepKind::Batch;
            let has_paused = before.ended.is_some_and(|ended| now.duration_since(ended) > PAUSE_BETWEEN_ANSWERS);
            !is_new_prompt && !has_paused
        });
        if !goes_on {
            self.total_before = Some(total);
        }
        self.place_in_step_before = self.step.and_then(|before| before.place);
        self.step = Some(Step { kind, total_before: total, place: None, ended: None });
    }

    /// A prompt that the host has seen before is one token long, so only its place tells it from a generated token.
    pub(crate) fn note_place(&mut self, place: TokenPlace) {
        let is_open_decode = |step: &&mut Step| step.kind == StepKind::Decode && step.ended.is_none();
        let Some(step) = self.step.as_mut().filter(is_open_decode) else { return };
        step.place = Some(place);
        let Some(before) = self.place_in_step_before else { return };
        if place.sequence != before.sequence || place.position < before.position {
            self.total_before = Some(step.total_before);
        }
    }

    pub(crate) fn end_step(&mut self, now: Instant) {
        if let Some(step) = &mut self.step {
            step.ended = Some(now);
        }
    }

    /// `None` before the first answer.
    pub(crate) fn cost(&self, total: Cost) -> Option<Cost> {
        self.total_before.map(|before| total.since(before))
    }
}

#[cfg(test)]
mod tests {
    use super::StepKind::{Batch, Decode};
    use super::*;

    /// Every step costs one miss.
    struct Host {
        answer: LastAnswer,
        total: Cost,
        now: Instant,
    }

    impl Host {
        fn after(kinds: &[StepKind]) -> Self {
            let mut host = Self { answer: LastAnswer::default(), total: Cost::default(), now: Instant::now() };
            for &kind in kinds {
                host.step(kind, None);
            }
            host
        }

        fn step(&mut self, kind: StepKind, place: Option<(i32, i32)>) {
            self.answer.begin_step(kind, self.total, self.now);
            self.total.misses += 1;
            if let Some((sequence, position)) = place {
                self.answer.note_place(TokenPlace { sequence, position });
            }
            self.answer.end_step(self.now);
        }

        fn steps_in_answer(&self) -> Option<u64> {
            self.answer.cost(self.total).map(|cost| cost.misses)
        }
    }

    #[test]
    fn an_answer_begins_with_the_first_batch_of_its_prompt() {
        assert_eq!(Host::after(&[]).steps_in_answer(), None);
        assert_eq!(Host::after(&[Batch, Batch, Decode, Decode]).steps_in_answer(), Some(4));
        assert_eq!(Host::after(&[Batch, Decode, Batch, Batch, Decode]).steps_in_answer(), Some(3));
    }

    #[test]
    fn a_pause_ends_an_answer() {
        let mut host = Host::after(&[Batch, Decode]);
        host.now += 2 * PAUSE_BETWEEN_ANSWERS;
        host.step(Decode, None);
        assert_eq!(host.steps_in_answer(), Some(1));
    }

    #[test]
    fn a_prompt_of_one_token_is_told_by_its_place() {
        for (next, steps) in [((0, 11), 3), ((0, 10), 3), ((0, 9), 1), ((1, 11), 1)] {
            let mut host = Host::after(&[Batch]);
            host.step(Decode, Some((0, 10)));
            host.step(Decode, Some(next));
            assert_eq!(host.steps_in_answer(), Some(steps), "{next:?}");
        }
    }

    #[test]
    fn a_draft_head_between_steps_does_not_end_an_answer() {
        let mut host = Host::after(&[Batch]);
        host.step(Decode, Some((0, 10)));
        host.answer.note_place(TokenPlace { sequence: 0, position: 14 });
        host.step(Decode, Some((0, 11)));
        assert_eq!(host.steps_in_answer(), Some(3));
    }
}
