//! Times a server's rounds of drafting and checking, for the counters.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::target;

/// A step over one sequence's next token, and a draft of those after it.
pub(super) struct Check {
    pub sequence: i32,
    pub first_position: i32,
    pub kept_tokens: usize,
    pub time_without_draft: Duration,
}

struct Round {
    began: Instant,
    check: Option<Check>,
}

static ROUND: Mutex<Option<Round>> = Mutex::new(None);

pub(crate) fn begin() {
    *ROUND.lock() = Some(Round { began: Instant::now(), check: None });
}

pub(super) fn note_check(check: Check) {
    if let Some(round) = &mut *ROUND.lock() {
        round.check = Some(check);
    }
}

pub(crate) fn reject(sequence: i32, first_position: i32) {
    if let Some(Round { check: Some(check), .. }) = &mut *ROUND.lock()
        && check.sequence == sequence
    {
        check.kept_tokens = usize::try_from(first_position - check.first_position).unwrap_or(0);
    }
}

pub(crate) fn end() {
    if let Some(Round { began, check: Some(check) }) = ROUND.lock().take()
        && let Some(arena) = target::running_arena()
    {
        arena.note_draft(began.elapsed(), check.time_without_draft * check.kept_tokens as u32);
    }
}
