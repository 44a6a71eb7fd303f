//! Whether a server's drafts pay.

use std::time::Duration;

use serde::Serialize;

const LEAST_STEPS: u64 = 16;
/// Less is within the estimate's error.
const NOTABLE_LOSS: f64 = 1.1;

/// The steps that have checked a draft.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct DraftStats {
    /// How many.
    pub steps: u64,
    /// Their time, with the drafter's.
    pub seconds: f64,
    /// An estimate of what the tokens that they gave would have taken one at a time.
    pub plain_seconds: f64,
    /// Whether they are clearly slower than that.
    pub are_losing: bool,
}

impl DraftStats {
    pub(crate) fn add(&mut self, time: Duration, plain_time: Duration) {
        self.steps += 1;
        self.seconds += time.as_secs_f64();
        self.plain_seconds += plain_time.as_secs_f64();
        self.are_losing = self.steps >= LEAST_STEPS && self.seconds > NOTABLE_LOSS * self.plain_seconds;
    }

    pub(crate) fn warning(&self) -> Option<String> {
        let loss = self.seconds / self.plain_seconds;
        self.are_losing.then(|| {
            format!(
                "Drafts are losing: their tokens take about {loss:.1} times as long as they would one at a time. \
                 Turn them off, or let --expert-cache-kernel fast choose their length."
            )
        })
    }
}
