//! Wall time in which at least one of some activity was under way.

use std::time::{Duration, Instant};

#[derive(Default)]
pub(crate) struct Stopwatch {
    active: u32,
    since: Option<Instant>,
    total: Duration,
}

impl Stopwatch {
    pub(crate) fn enter(&mut self) {
        if self.active == 0 {
            self.since = Some(Instant::now());
        }
        self.active += 1;
    }

    pub(crate) fn leave(&mut self) {
        self.active -= 1;
        if self.active == 0 {
            self.total = self.elapsed();
            self.since = None;
        }
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.total + self.since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}
