//! How long a host may be kept waiting for the disk.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use super::prompt::Prompt;

/// For a request that would otherwise lose a state: one that it overwrites, or one that is still being written.
pub(super) const REQUEST_PATIENCE: Duration = Duration::from_secs(2);
/// For a disk that brings nothing. After this, a look-up is a miss.
pub(super) const DISK_PATIENCE: Duration = Duration::from_secs(3);
/// What each block or header that arrives adds to that. Below 2 MiB a second, computing a state again is as quick.
pub(super) const TIME_FOR_A_BLOCK: Duration = Duration::from_millis(500);
pub(super) const TIME_FOR_A_HEADER: Duration = Duration::from_millis(50);
/// For all of a stop. Supervisors allow five seconds, and the SSD tier parks for two.
const CLOSING_PATIENCE: Duration = Duration::from_secs(3);
/// It only ends a wait for a disk that has hung, since an idle host gives up as soon as it has work.
const IDLE_PATIENCE: Duration = Duration::from_secs(600);

/// What the host is doing as it saves a state.
pub(crate) enum Occasion {
    Idle,
    /// Other requests are being computed.
    Busy,
    /// This request is about to start, and no other is being computed.
    Request(Prompt),
    Closing,
}

#[derive(Default)]
pub(super) struct Patience {
    closing: OnceLock<Instant>,
}

impl Patience {
    /// Until when the host may wait to save `prompt`, if it may wait at all.
    pub(super) fn deadline(&self, occasion: &Occasion, prompt: &Prompt) -> Option<Instant> {
        match occasion {
            Occasion::Idle => Some(Instant::now() + IDLE_PATIENCE),
            Occasion::Busy => None,
            // The request's own state will take this one's place.
            Occasion::Request(next) if prompt.is_mostly_within(next) => None,
            Occasion::Request(_) => Some(Instant::now() + REQUEST_PATIENCE),
            Occasion::Closing => Some(self.closing_deadline()),
        }
    }

    pub(super) fn is_closing(&self) -> bool {
        self.closing.get().is_some()
    }

    /// The first call starts the clock.
    pub(super) fn closing_deadline(&self) -> Instant {
        *self.closing.get_or_init(|| Instant::now() + CLOSING_PATIENCE)
    }
}
