//! Telling compute apart from waiting for reads.

use std::time::{Duration, Instant};

/// A time, and how long compute had waited for reads by then.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub at: Instant,
    pub stalled: Duration,
}

impl Moment {
    pub(super) fn computing_since(self, earlier: Self) -> Duration {
        (self.at - earlier.at).saturating_sub(self.stalled.saturating_sub(earlier.stalled))
    }
}
