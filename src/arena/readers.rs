//! The threads that fill RAM's slots from the soonest copy, and the one that replaces those whose disk has hung.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::disks::{Origin, Tried};
use super::threads::{StopSignal, Woken};
use super::tiers::Tiers;
use super::watched_read::{Desk, Stage, WatchedRead, stage_buffers};
use crate::cache::Key;
use crate::error::{Error, Result};
use crate::os::{self, ReadBuffer};
use crate::source::Ending;
use crate::tier::ram::SlotRead;
use crate::tier::ssd::EntryBuffers;

pub(super) const THREAD_NAME: &str = "expert-reader";
const LOOKS_WITHIN_PATIENCE: u32 = 4;
const LEAST_BETWEEN_LOOKS: Duration = Duration::from_millis(1);

struct Reader<'a> {
    tiers: &'a Tiers,
    desk: &'a Desk,
    /// Without an SSD tier there is none, as no expert has a second copy.
    stage_buffer: Option<ReadBuffer>,
    buffers: EntryBuffers,
}

fn ending_of(is_delivered: bool) -> Ending {
    if is_delivered { Ending::Delivered } else { Ending::Failed }
}

impl Reader<'_> {
    /// Tries one copy after another. `None` if the read was taken over by another thread, which has this one's place.
    fn fill(&mut self, mut read: SlotRead, mut tried: Tried) -> Option<(SlotRead, Result<()>)> {
        let Tiers { source, source_meter, disks, .. } = self.tiers;
        let key = read.key();
        let extent = read.extent();
        loop {
            let attempt = disks.begin(key, extent, tried);
            if attempt.is_last_resort {
                let outcome = source_meter.count(|| source.read(key, extent, read.buffer()));
                disks.end(&attempt, ending_of(outcome.is_ok()));
                return Some((read, outcome));
            }
            tried = tried.with(attempt.origin);
            self.desk.leave(WatchedRead { read, attempt, tried, began: Instant::now() });
            let outcome = catch_unwind(AssertUnwindSafe(|| self.read_staged(attempt.origin, key, extent)));
            let Some(returned) = self.desk.take_back() else {
                disks.end(&attempt, Ending::Late);
                return None;
            };
            read = returned;
            disks.end(&attempt, ending_of(matches!(outcome, Ok(true))));
            match outcome {
                Ok(true) => return Some((read, Ok(()))),
                Ok(false) => {}
                Err(panic) => return Some((read, Err(Error::from_panic(&*panic)))),
            }
        }
    }

    fn read_staged(&mut self, origin: Origin, key: Key, extent: usize) -> bool {
        let Tiers { source, source_meter, ssd, .. } = self.tiers;
        let memory = self.stage_buffer.as_mut().expect("a read that has a choice of copies has an SSD tier");
        let mut stage = Stage { desk: self.desk, memory };
        match origin {
            Origin::Model => source_meter.count(|| source.read_untouched(key, extent, &mut stage)).is_ok(),
            Origin::Directory(index) => ssd.directories()[index].read(key, extent, &mut stage, &mut self.buffers),
        }
    }
}

/// Fills RAM's slots until it is closed, or until this thread has been replaced.
pub(super) fn serve(tiers: &Tiers, stage_buffer: Option<ReadBuffer>, inherited: Option<WatchedRead>) {
    os::prefer_quick_wakeups();
    let desk = Arc::new(Desk::default());
    tiers.desks.lock().push(desk.clone());
    let mut reader = Reader { tiers, desk: &desk, stage_buffer, buffers: EntryBuffers::default() };
    let queue = tiers.ram.reader();
    // The queue fails only once the tier has stopped, which every request then reports.
    let next_after = |done| Some((queue.next(done).ok()??, Tried::default()));
    let mut next = inherited.map(|watched| (watched.read, watched.tried)).or_else(|| next_after(None));
    while let Some((read, tried)) = next {
        let Some(done) = reader.fill(read, tried) else { break };
        next = next_after(Some(done));
    }
    tiers.desks.lock().retain(|other| !Arc::ptr_eq(other, &desk));
}

fn take_over(tiers: &Tiers, desk: &Desk) {
    // The hung thread keeps its own. If there is no memory, the read is still on its desk at the next look.
    let Ok(mut buffers) = stage_buffers(1) else { return };
    let Some((watched, is_first)) = desk.take_overdue(|attempt| tiers.disks.give_up(attempt)) else { return };
    if is_first {
        let name = match watched.attempt.origin {
            Origin::Directory(index) => tiers.ssd.directories()[index].name(),
            Origin::Model => tiers.source.name(),
        };
        tiers.log.warn(&format!("the disk of {name} is not answering; other copies are read until it does"));
    }
    serve(tiers, buffers.pop(), Some(watched));
}

/// A hung disk gets no more reads that are watched, so it can hold no more threads than there are readers.
pub(super) fn replace_hung(tiers: &Tiers, stop: &StopSignal) {
    let interval = (tiers.disks.least_patience() / LOOKS_WITHIN_PATIENCE).max(LEAST_BETWEEN_LOOKS);
    std::thread::scope(|scope| {
        while stop.sleep(interval) == Woken::ByTime {
            for desk in tiers.desks.lock().iter().filter(|desk| desk.is_overdue()) {
                let desk = desk.clone();
                let thread = std::thread::Builder::new().name(THREAD_NAME.to_owned());
                // If it cannot start, the read is still on its desk at the next look.
                let _ = thread.spawn_scoped(scope, move || take_over(tiers, &desk));
            }
        }
    });
}
