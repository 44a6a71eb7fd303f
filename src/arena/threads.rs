//! An arena's threads, from start to stop.

use std::sync::Arc;
use std::time::Duration;

use crossbeam::channel::{self, Receiver, RecvTimeoutError, Sender};

use super::tiers::Tiers;
use crate::error::{Code, Error, Result};

/// How long stopping waits without progress. A thread stuck in I/O is left behind, with the memory that it writes to.
const STOP_PATIENCE: Duration = Duration::from_secs(2);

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
    stop: Option<Sender<()>>,
    stop_signal: Receiver<()>,
    /// Each thread holds a copy until it ends.
    running: Option<Sender<()>>,
    all_ended: Receiver<()>,
}

impl Threads {
    pub(super) fn new(tiers: Arc<Tiers>) -> Self {
        let (stop, stop_signal) = channel::bounded(0);
        let (running, all_ended) = channel::bounded(0);
        Self { tiers, stop: Some(stop), stop_signal, running: Some(running), all_ended }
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

    fn ssd_writes(&self) -> u64 {
        self.tiers.ssd.as_ref().map_or(0, |ssd| ssd.stats().writes)
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.tiers.ram.close();
        self.stop = None;
        self.running = None;
        // Parking experts on the SSD is waited for as long as it moves.
        let mut writes_seen = self.ssd_writes();
        while self.all_ended.recv_timeout(STOP_PATIENCE) == Err(RecvTimeoutError::Timeout) {
            let writes = self.ssd_writes();
            if writes == writes_seen {
                break;
            }
            writes_seen = writes;
        }
    }
}
