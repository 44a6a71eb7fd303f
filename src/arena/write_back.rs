//! Moves experts from RAM to the SSD tier. Decode never waits for it, and each directory has a thread of its own, so
//! that a slow one does not hold up the others.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::channel::{self, Receiver, Sender};

use super::tiers::{NumberedWriter, Tiers};
use crate::cache::Key;
use crate::tier::ram::{WriteBack, WriteBacks};
use crate::tier::ssd::{Eviction, RamCopies};

type Task<'a> = (Arc<WriteBack<'a>>, RamCopies);

struct Worker<'a> {
    directory: usize,
    tasks: Sender<Task<'a>>,
    is_idle: bool,
}

impl<'a> Worker<'a> {
    fn give(&mut self, expert: &Arc<WriteBack<'a>>, ram_copies: RamCopies) {
        self.is_idle = false;
        // It fails only if the thread has panicked, which then stays busy.
        let _ = self.tasks.send((expert.clone(), ram_copies));
    }
}

#[derive(PartialEq)]
enum Offer {
    Settled,
    WorthRepeating,
}

/// Hands experts to the directories' threads. Dropping it ends them.
struct Dispatcher<'a> {
    tiers: &'a Tiers,
    workers: Vec<Worker<'a>>,
    /// The directories whose threads have ended a task.
    finished: Receiver<usize>,
}

impl<'a> Dispatcher<'a> {
    fn mark_idle(&mut self, directory: usize) {
        for worker in &mut self.workers {
            worker.is_idle |= worker.directory == directory;
        }
    }

    /// Returns whether any thread is left.
    fn wait_for_a_finish(&mut self) -> bool {
        let Ok(directory) = self.finished.recv() else { return false };
        self.mark_idle(directory);
        true
    }

    /// Comes before taking an expert, whose slot would be held meanwhile.
    fn wait_for_an_idle_worker(&mut self) {
        if !self.workers.iter().any(|worker| worker.is_idle) {
            self.wait_for_a_finish();
        }
    }

    /// Those with room come first, as they evict nothing. Among equals they take turns.
    fn reorder_workers(&mut self) {
        let directories = self.tiers.ssd.directories();
        if !self.workers.is_empty() {
            self.workers.rotate_left(1);
        }
        self.workers.sort_by_cached_key(|worker| directories[worker.directory].is_full());
    }

    /// A directory whose writes fail is still given experts, so that it tries again, but is not relied on.
    fn offer_to_the_failing(&mut self, expert: &Arc<WriteBack<'a>>, ram_copies: RamCopies) {
        let ssd = &*self.tiers.ssd;
        for worker in &mut self.workers {
            let is_failing = ssd.directories()[worker.directory].is_failing();
            if is_failing && worker.is_idle && ssd.wants(worker.directory, expert.key(), &[]) {
                worker.give(expert, ram_copies);
            }
        }
    }

    /// Gives the expert to each sound directory that is idle and wants it.
    fn offer(&mut self, expert: &Arc<WriteBack<'a>>, ram_copies: RamCopies) -> Offer {
        let ssd = &*self.tiers.ssd;
        let mut taking = Vec::new();
        let mut is_wanted_later = false;
        for worker in &mut self.workers {
            if ssd.directories()[worker.directory].is_failing() || !ssd.wants(worker.directory, expert.key(), &taking) {
                continue;
            }
            if worker.is_idle {
                worker.give(expert, ram_copies);
                taking.push(worker.directory);
            } else {
                is_wanted_later = true;
            }
        }
        let has_a_copy = !taking.is_empty() || ssd.contains(expert.key());
        if has_a_copy || !is_wanted_later { Offer::Settled } else { Offer::WorthRepeating }
    }

    /// A busy directory is waited for only if there would be no copy.
    fn hand_out(&mut self, expert: WriteBack<'a>, ram_copies: RamCopies) {
        let expert = Arc::new(expert);
        while let Ok(directory) = self.finished.try_recv() {
            self.mark_idle(directory);
        }
        self.reorder_workers();
        self.offer_to_the_failing(&expert, ram_copies);
        while self.offer(&expert, ram_copies) == Offer::WorthRepeating {
            let has_workers = self.wait_for_a_finish();
            if !has_workers {
                return;
            }
        }
    }

    fn write_until_closed(&mut self, write_backs: &'a WriteBacks) {
        while let Some(expert) = write_backs.wait_for_next() {
            let ram_copies = if expert.is_evicted() { RamCopies::Redundant } else { RamCopies::Kept };
            self.hand_out(expert, ram_copies);
            self.wait_for_an_idle_worker();
        }
    }

    fn park(&mut self, write_backs: &'a WriteBacks, park_timeout: Option<Duration>) {
        let tiers = self.tiers;
        let closed = Instant::now();
        let has_time = || park_timeout.is_none_or(|timeout| closed.elapsed() < timeout);
        let unsaved = unsaved_hottest_first(tiers);
        for (parked, &key) in unsaved.iter().enumerate() {
            if !has_time() {
                tiers.log.info(&format!("the time for parking is up, after the hottest {parked} of {}", unsaved.len()));
                return;
            }
            if let Some(expert) = write_backs.resident(key) {
                self.hand_out(expert, RamCopies::Kept);
                self.wait_for_an_idle_worker();
            }
        }
        // These were evicted, so they are the coldest.
        while has_time() {
            let Some(expert) = write_backs.next_queued() else { return };
            self.hand_out(expert, RamCopies::Kept);
            self.wait_for_an_idle_worker();
        }
    }
}

/// Writes what RAM queues until it is closed, and then parks what it holds.
pub(super) fn run(tiers: &Tiers, writers: Vec<NumberedWriter>, park_timeout: Option<Duration>) {
    let write_backs = tiers.ram.write_backs();
    std::thread::scope(|scope| {
        let (report, finished) = channel::bounded(writers.len());
        let mut dispatcher = Dispatcher { tiers, workers: Vec::new(), finished };
        for (directory, writer) in writers {
            let (tasks, inbox) = channel::bounded(1);
            let report = report.clone();
            let thread = std::thread::Builder::new().name("expert-writer".to_owned());
            match thread.spawn_scoped(scope, move || write_each(tiers, (directory, writer), &inbox, &report)) {
                Ok(_) => dispatcher.workers.push(Worker { directory, tasks, is_idle: true }),
                Err(error) => tiers.log.warn(&format!("cannot start a thread to write to the SSD cache: {error}")),
            }
        }
        drop(report);
        dispatcher.write_until_closed(&write_backs);
        dispatcher.park(&write_backs, park_timeout);
    });
}

fn unsaved_hottest_first(tiers: &Tiers) -> Vec<Key> {
    let mut unsaved: Vec<Key> = tiers.ram.resident().iter().filter(|&key| !tiers.ssd.contains(key)).collect();
    unsaved.sort_by_cached_key(|&key| Reverse(tiers.usage.heat(key)));
    if !unsaved.is_empty() {
        tiers.log.info(&format!("parking up to {} experts in the SSD cache", unsaved.len()));
    }
    unsaved
}

fn write_each(tiers: &Tiers, (directory, mut writer): NumberedWriter, tasks: &Receiver<Task>, report: &Sender<usize>) {
    let has_twin = |key| tiers.ssd.has_twin(directory, key);
    for (expert, ram_copies) in tasks {
        let eviction = Eviction { usage: &tiers.usage, in_ram: tiers.ram.resident(), ram_copies, has_twin: &has_twin };
        writer.store(expert.key(), expert.bytes(), Some(&eviction));
        drop(expert);
        // It fails only once there are no more tasks.
        let _ = report.send(directory);
    }
}
