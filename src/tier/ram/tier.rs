//! The hand-off between threads that want experts and threads that read them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crossbeam::utils::CachePadded;

use super::sync::{AtomicU64, Condvar, Mutex, MutexGuard};
use crate::cache::layout::{Layout, MAX_EXPERTS};
use crate::cache::{Cache, ExtentSet, Key, Lease, SlotId};
use crate::error::{Code, Error, Result};
use crate::tier::ram::schedule::{ExpertLease, Job, Schedule};

const READS_AVERAGED: u64 = 128;

/// Proof that these bytes of a leased slot have been read.
pub struct Ready<'a> {
    pub lease: &'a ExpertLease,
    pub bytes: Range<usize>,
}

/// Wall time in which at least one of some activity was under way.
#[derive(Default)]
pub struct Stopwatch {
    active: u32,
    since: Option<Instant>,
    total: Duration,
}

impl Stopwatch {
    fn enter(&mut self) {
        self.active += 1;
        self.since.get_or_insert_with(Instant::now);
    }

    fn leave(&mut self) {
        self.active -= 1;
        if self.active == 0 {
            (self.total, self.since) = (self.elapsed(), None);
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.total + self.since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

pub struct State {
    pub schedule: Schedule,
    pub stalled: Stopwatch,
    pub reading: Stopwatch,
    /// Time that hosts spent in expert products, less stalls.
    pub computing: Duration,
    pub reads: u64,
    pub failed_reads: u64,
    pub seconds_per_read: f32,
    busy_at_last_read: Duration,
    closed: bool,
}

pub struct Exchange {
    layout: Arc<Layout>,
    state: CachePadded<Mutex<State>>,
    work: Condvar,
    progress: Condvar,
    /// Each leased slot's generation, expert and ready extents, so that a hit takes no lock.
    published: Vec<AtomicU64>,
    stall_timeout: Duration,
}

fn tag(generation: u32, key: Key) -> u64 {
    u64::from(generation) * MAX_EXPERTS as u64 + u64::from(key)
}

impl Exchange {
    pub fn new(layout: Arc<Layout>, cache: Cache, stall_timeout: Duration) -> Self {
        let published = cache.slots().iter().map(|_| AtomicU64::new(0)).collect();
        let schedule = Schedule::new(layout.clone(), cache);
        let state = State {
            schedule,
            stalled: Stopwatch::default(),
            reading: Stopwatch::default(),
            computing: Duration::ZERO,
            reads: 0,
            failed_reads: 0,
            seconds_per_read: 0.0,
            busy_at_last_read: Duration::ZERO,
            closed: false,
        };
        Self {
            layout,
            state: Mutex::new(state).into(),
            work: Condvar::new(),
            progress: Condvar::new(),
            published,
            stall_timeout,
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Wakes one reader, which wakes the next if there is more to do.
    pub fn announce_work(&self) {
        self.work.notify_one();
    }

    /// Leases at least one of `pending`, waiting for a slot if others hold them all.
    pub fn lease(
        &self,
        state: &mut MutexGuard<State>,
        layer: usize,
        pending: &mut Vec<u32>,
        leases: &mut Vec<ExpertLease>,
    ) -> Result<()> {
        let mut waiting_since = None;
        loop {
            state.schedule.lease(layer, pending, leases);
            let Some(&expert) = pending.first().filter(|_| leases.is_empty()) else { break };
            let Some(patience) =
                self.stall_timeout.checked_sub(waiting_since.get_or_insert_with(Instant::now).elapsed())
            else {
                let cause = format!("stalled: no slot came free in {:?}", self.stall_timeout);
                return Err(Error::new(Code::Stalled, cause).at(
                    "lease",
                    self.layout.layers[layer].block,
                    expert,
                    None,
                ));
            };
            self.progress.wait_for(state, patience);
        }
        leases.iter().for_each(|lease| self.publish(state, lease.slot));
        Ok(())
    }

    pub fn release(&self, state: &mut State, leases: &mut Vec<ExpertLease>) {
        for lease in leases.drain(..) {
            state.schedule.cache.release(lease.on_slot()).expect("a session releases a lease once");
            self.publish(state, lease.slot);
        }
        self.progress.notify_all();
    }

    pub fn release_one(&self, lease: Lease) {
        let mut state = self.lock();
        state.schedule.cache.release(lease).expect("a lease is released once");
        self.publish(&state, lease.slot);
        self.progress.notify_all();
    }

    /// The right to fill an extent from somewhere other than the source, unless it is there or on its way.
    pub fn begin_install(&self, lease: Lease, extent: usize) -> Option<Job> {
        let mut state = self.lock();
        state.schedule.cache.begin_reads(lease, ExtentSet::only(extent)).ok().filter(|began| !began.is_empty())?;
        self.publish(&state, lease.slot);
        Some(state.schedule.job(lease.slot, extent))
    }

    pub fn finish_install(&self, job: Job) {
        let mut state = self.lock();
        state.schedule.cache.finish_read(job.slot, job.extent, true);
        self.publish(&state, job.slot);
        self.progress.notify_all();
    }

    fn publish(&self, state: &State, id: SlotId) {
        let slot = state.schedule.cache.slot(id);
        let ready = if slot.leases > 0 { slot.ready } else { ExtentSet::NONE };
        self.published[id as usize]
            .store(tag(slot.generation, slot.key.unwrap_or(0)) << 8 | u64::from(ready.0), Ordering::Release);
    }

    fn key_of(&self, lease: &ExpertLease) -> Key {
        self.layout.keys.key(lease.layer as usize, lease.expert)
    }

    fn is_published(&self, lease: &ExpertLease, extent: usize) -> bool {
        let word = self.published.get(lease.slot as usize).map_or(0, |word| word.load(Ordering::Acquire));
        word >> 8 == tag(lease.generation, self.key_of(lease))
            && ExtentSet(word as u8).contains(ExtentSet::only(extent))
    }

    /// Blocks until a part of a leased expert has been read.
    pub fn wait<'a>(&self, lease: &'a ExpertLease, part: u32) -> Result<Ready<'a>> {
        let layer = self.layout.layer(lease.layer)?;
        let (extent, bytes) = layer.locate(lease.expert, part)?;
        self.wait_for_extent(lease, extent)?;
        Ok(Ready { lease, bytes })
    }

    pub fn wait_for_extent(&self, lease: &ExpertLease, extent: usize) -> Result<()> {
        if self.is_published(lease, extent) {
            return Ok(());
        }
        // Polling would take the core from the reader, and in a virtual machine from the disk itself.
        let mut state = self.lock();
        state.stalled.enter();
        let outcome = self.sleep_until_read(&mut state, lease, extent);
        state.stalled.leave();
        outcome.map_err(|error| {
            error.at("read", self.layout.layers[lease.layer as usize].block, lease.expert, Some(lease.slot))
        })
    }

    fn sleep_until_read(&self, state: &mut MutexGuard<State>, lease: &ExpertLease, extent: usize) -> Result<()> {
        let (mut since, mut reads) = (Instant::now(), state.reads);
        loop {
            let slot =
                state.schedule.cache.check(lease.on_slot()).ok().filter(|slot| slot.key == Some(self.key_of(lease)));
            let slot = slot.ok_or_else(|| Error::new(Code::Stale, "the lease is stale"))?;
            if slot.ready.contains(ExtentSet::only(extent)) {
                return Ok(());
            }
            if !slot.reading.contains(ExtentSet::only(extent)) {
                return Err(state
                    .schedule
                    .fault(lease.slot)
                    .cloned()
                    .unwrap_or_else(|| Error::invalid("this part was not asked for")));
            }
            // A long queue on a slow source is no stall, so long as it moves.
            if std::mem::replace(&mut reads, state.reads) != state.reads && state.schedule.is_queued(lease.slot, extent)
            {
                since = Instant::now();
            }
            let stalled =
                || Error::new(Code::Stalled, format!("stalled: the read gave nothing in {:?}", self.stall_timeout));
            self.progress.wait_for(state, self.stall_timeout.checked_sub(since.elapsed()).ok_or_else(stalled)?);
        }
    }

    /// Reports the job just done, if any, and blocks for the next. `None` once the exchange is closed.
    pub fn next_job(&self, done: Option<(Job, Result<()>)>) -> Option<Job> {
        let mut state = self.lock();
        if let Some((job, outcome)) = done {
            let slot = job.slot;
            state.reading.leave();
            state.reads += 1;
            let busy = state.reading.elapsed();
            let took = busy - std::mem::replace(&mut state.busy_at_last_read, busy);
            state.seconds_per_read +=
                (took.as_secs_f32() - state.seconds_per_read) / state.reads.min(READS_AVERAGED) as f32;
            state.failed_reads += u64::from(outcome.is_err());
            state.schedule.finish(job, outcome.err());
            self.publish(&state, slot);
            self.progress.notify_all();
        }
        while !state.closed {
            if let Some(job) = state.schedule.next_job() {
                self.publish(&state, job.slot);
                state.reading.enter();
                if state.schedule.has_more_jobs() {
                    self.announce_work();
                }
                return Some(job);
            }
            self.work.wait(&mut state);
        }
        None
    }

    pub fn close(&self) {
        self.lock().closed = true;
        self.work.notify_all();
    }
}
