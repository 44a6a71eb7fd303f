//! A session's state in a step that checks a draft.

use std::time::{Duration, Instant};

pub(super) struct DraftCheck {
    began: Instant,
    /// The arena's time on experts by then, with its waits for them.
    expert_time_before: Duration,
    /// These two are summed over the layers so far.
    experts: usize,
    first_token_experts: usize,
}

impl DraftCheck {
    pub(super) fn begin(expert_time: Duration) -> Self {
        Self { began: Instant::now(), expert_time_before: expert_time, experts: 0, first_token_experts: 0 }
    }

    pub(super) fn note_layer(&mut self, experts: usize, first_token_experts: usize) {
        self.experts += experts;
        self.first_token_experts += first_token_experts;
    }

    /// What the step would have taken with no draft: its share of the time on experts, and all the rest.
    pub(super) fn plain_time(&self, expert_time: Duration) -> Duration {
        let drafts_share = self.experts.saturating_sub(self.first_token_experts) as f64 / self.experts.max(1) as f64;
        let for_draft = expert_time.saturating_sub(self.expert_time_before).mul_f64(drafts_share);
        self.began.elapsed().saturating_sub(for_draft)
    }
}
