//! An arena's threads, from start to stop.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::channel::{self, Receiver, RecvTimeoutError, Sender};

use super::tiers::Tiers;
use crate::error::{Code, Error, Result};

/// How long stopping waits without progress. A thread stuck in I/O is left behind, with the memory that it writes to.
const STOP_PATIENCE: Duration = Duration::from_secs(2);
/// Beyond a limit on parking, for the write that is under way and for the warm profile.
const PARKING_GRACE: Duration = Duration::from_millis(400);

/// Tells a thread that works by the clock when the arena is going.
pub(super) struct StopSignal(Receiver<()>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Woken {
    ByTime,
    ToStop,
}

impl StopSignal {
    pub(super) fn sleep(&self, time: Duration) -> Woken {
        if self.0.recv_timeout(time) == Err(RecvTimeoutError::Timeout) { Woken::ByTime } else { Woken::ToStop }
    }
}

/// Dropping it stops the threads. Both channels signal only by closing.
pub(super) struct Threads {
    tiers: Arc<Tiers>,
    park_timeout: Option<Duration>,
    stop: Option<Sender<()>>,
    stop_signal: Receiver<()>,
    /// Each thread holds a copy until it ends.
    running: Option<Sender<()>>,
    all_ended: Receiver<()>,
}

impl Threads {
    pub(super) fn new(tiers: Arc<Tiers>, park_timeout: Option<Duration>) -> Self {
        let (stop, stop_signal) = channel::bounded(0);
        let (running, all_ended) = channel::bounded(0);
        Self { tiers, park_timeout, stop: Some(stop), stop_signal, running: Some(running), all_ended }
    }

    pub(super) fn spawn(&self, name: &str, work: impl FnOnce(&Tiers, &StopSignal) + Send + 'static) -> Result<()> {
        let tiers = self.tiers.clone();
        let stop = StopSignal(self.stop_signal.clone());
        let running = self.running.clone();
        let thread = std::thread::Builder::new().name(name.to_owned()).spawn(move || {
            work(&tiers, &stop);
            // In this order, so that the memory is back by the time the arena has stopped.
            drop(tiers);
            drop(running);
        });
        thread.map(drop).map_err(|error| Error::new(Code::OutOfMemory, format!("cannot start a thread: {error}")))
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.tiers.ram.close();
        self.stop = None;
        self.running = None;
        // Parking experts on the SSD is waited for as long as it moves, within its limit.
        let limit = self.park_timeout.map_or(Duration::MAX, |timeout| timeout.saturating_add(PARKING_GRACE));
        let started = Instant::now();
        let mut writes_seen = self.tiers.ssd.writes();
        loop {
            let patience = STOP_PATIENCE.min(limit.saturating_sub(started.elapsed()));
            let has_ended = self.all_ended.recv_timeout(patience) == Err(RecvTimeoutError::Disconnected);
            let writes = self.tiers.ssd.writes();
            if has_ended || writes == writes_seen {
                return;
            }
            writes_seen = writes;
        }
    }
}
