//! Which of the threads that wait for a read go to sleep.
//!
//! A few must, to leave cores to the readers, and in a virtual machine to the disk itself. Sleepers are woken one after
//! another, so on many cores the rest poll instead, for as long as a read from an SSD takes.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam::utils::CachePadded;

const ENOUGH_SLEEPERS: u32 = 2;
const LONGEST_POLL: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Sleepers(CachePadded<AtomicU32>);

/// Its thread counts as asleep for as long as it lives.
pub(super) struct Sleeper<'a>(&'a Sleepers);

impl Sleepers {
    /// Returns `None` if the wait has ended without a sleep.
    pub(super) fn poll_or_join(&self, is_ready: impl Fn() -> bool) -> Option<Sleeper<'_>> {
        let started = Instant::now();
        while !is_ready() {
            let is_overdue = started.elapsed() > LONGEST_POLL;
            let join = |asleep: u32| (asleep < ENOUGH_SLEEPERS || is_overdue).then_some(asleep + 1);
            if self.0.fetch_update(Relaxed, Relaxed, join).is_ok() {
                return Some(Sleeper(self));
            }
            std::thread::yield_now();
        }
        None
    }
}

impl Drop for Sleeper<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// How often it looked before it slept.
    fn looks_before_sleep(sleepers: &Sleepers) -> (u32, Sleeper<'_>) {
        let looks = Cell::new(0);
        let sleeper = sleepers.poll_or_join(|| {
            looks.set(looks.get() + 1);
            false
        });
        (looks.get(), sleeper.unwrap())
    }

    #[test]
    fn two_sleep_at_once_and_a_third_only_after_polling() {
        let sleepers = Sleepers::default();
        assert!(sleepers.poll_or_join(|| true).is_none());
        let (first, second) = (looks_before_sleep(&sleepers), looks_before_sleep(&sleepers));
        assert_eq!((first.0, second.0), (1, 1));

        let started = Instant::now();
        drop(looks_before_sleep(&sleepers));
        assert!(started.elapsed() >= LONGEST_POLL);

        drop(first);
        assert_eq!(looks_before_sleep(&sleepers).0, 1);
    }
}
