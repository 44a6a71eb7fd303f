//! The tier's lock, and what letting go of it does.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::utils::CachePadded;

use super::hit_index::HitIndex;
use super::lease::{NO_TICKET, Ticket};
use super::memory::Memory;
use super::pieces::Pins;
use super::schedule::Schedule;
use super::sleepers::Sleepers;
use super::sync::{Condvar, Mutex, MutexGuard};
use crate::cache::layout::Layout;
use crate::cache::{Key, SlotId};
use crate::error::{Error, Result};
use crate::sizing::pools::Pool;
use crate::telemetry::{KeySet, Stopwatch};

/// Slots share this many condition variables, so that a finished read wakes few threads besides its own.
const WAIT_QUEUES: usize = 64;
/// Room for so many sessions' waves is taken at start.
const USUAL_WAVES: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct SlotState {
    /// The last wave to lease the slot, until that wave ends.
    pub ticket: Ticket,
    pub read_started: Instant,
    published_key: Option<Key>,
}

pub(super) struct State {
    pub schedule: Schedule,
    pub slots: Vec<SlotState>,
    pub live_tickets: Vec<Ticket>,
    pub last_ticket: Ticket,
    pub last_read_ended: Instant,
    pub read_pace: ReadPace,
    pub stalled: Stopwatch,
    pub is_closed: bool,
    idle_readers: u32,
    /// One reader is woken at a time, and wakes the next if there is more to do.
    is_reader_waking: bool,
    /// A panic under the lock may have left the rest half changed.
    has_panicked: bool,
}

/// The time that one read adds to a busy disk, as a moving average.
#[derive(Default)]
pub(super) struct ReadPace {
    busy: Stopwatch,
    busy_at_last_read: Duration,
    reads_averaged: u32,
    seconds: f32,
}

impl ReadPace {
    const MOST_AVERAGED: u32 = 128;

    pub(super) fn begin(&mut self) {
        self.busy.enter();
    }

    pub(super) fn end(&mut self) {
        self.busy.leave();
        let busy = self.busy.elapsed();
        let took = busy.saturating_sub(self.busy_at_last_read);
        self.busy_at_last_read = busy;
        self.reads_averaged = (self.reads_averaged + 1).min(Self::MOST_AVERAGED);
        self.seconds += (took.as_secs_f32() - self.seconds) / self.reads_averaged as f32;
    }

    pub(super) fn seconds(&self) -> f32 {
        self.seconds
    }
}

/// The lists of one resize, kept so that it allocates nothing.
pub(super) struct ResizeBuffers {
    pub slots: Vec<SlotId>,
    /// By pool.
    pub added: Vec<u32>,
    pub is_exhausted: Vec<bool>,
}

impl ResizeBuffers {
    fn new(pools: &[Pool]) -> Self {
        let slots = pools.iter().map(|pool| pool.shape.slots as usize).sum();
        Self { slots: Vec::with_capacity(slots), added: vec![0; pools.len()], is_exhausted: vec![false; pools.len()] }
    }
}

pub(super) struct Monitor {
    pub layout: Arc<Layout>,
    pub pools: Vec<Pool>,
    pub memory: Arc<Memory>,
    pub hits: HitIndex,
    pub resident: KeySet,
    pub sleepers: Sleepers,
    pub stall_timeout: Duration,
    /// Held for the whole of a resize, and taken before the tier's lock.
    pub resizing: parking_lot::Mutex<ResizeBuffers>,
    /// Taken after that, and before the tier's lock.
    pub pins: parking_lot::Mutex<Pins>,
    state: CachePadded<Mutex<State>>,
    read_queued: Condvar,
    write_back_queued: Condvar,
    any_slot_changed: Condvar,
    slot_changed: Vec<Condvar>,
}

impl Monitor {
    pub(super) fn new(
        layout: Arc<Layout>,
        pools: Vec<Pool>,
        memory: Arc<Memory>,
        schedule: Schedule,
        stall_timeout: Duration,
    ) -> Self {
        let slots = schedule.cache.slots().len();
        let now = Instant::now();
        let state = State {
            schedule,
            slots: vec![SlotState { ticket: NO_TICKET, read_started: now, published_key: None }; slots],
            live_tickets: Vec::with_capacity(USUAL_WAVES),
            last_ticket: NO_TICKET,
            last_read_ended: now,
            read_pace: ReadPace::default(),
            stalled: Stopwatch::default(),
            is_closed: false,
            idle_readers: 0,
            is_reader_waking: false,
            has_panicked: false,
        };
        Self {
            hits: HitIndex::new(layout.clone(), memory.slot_addresses()),
            resident: KeySet::new(&layout.keys),
            sleepers: Sleepers::default(),
            resizing: parking_lot::Mutex::new(ResizeBuffers::new(&pools)),
            pins: parking_lot::Mutex::new(Pins::new(&pools, &memory)),
            layout,
            pools,
            memory,
            stall_timeout,
            state: Mutex::new(state).into(),
            read_queued: Condvar::new(),
            write_back_queued: Condvar::new(),
            any_slot_changed: Condvar::new(),
            slot_changed: (0..slots.min(WAIT_QUEUES)).map(|_| Condvar::new()).collect(),
        }
    }

    /// Fails for good once a thread has panicked under the lock.
    pub(super) fn lock(&self) -> Result<Locked<'_>> {
        let locked = Locked { monitor: self, state: self.state.lock(), was_panicking: std::thread::panicking() };
        locked.check()?;
        Ok(locked)
    }

    /// For counters, which are worth having even after a panic.
    pub(super) fn inspect<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.state.lock())
    }

    fn queue_of(&self, slot: SlotId) -> &Condvar {
        &self.slot_changed[slot as usize % self.slot_changed.len()]
    }
}

/// The state, under the lock. Dropping it, or waiting with it, first tells other threads what has changed.
pub(super) struct Locked<'a> {
    monitor: &'a Monitor,
    state: MutexGuard<'a, State>,
    /// A destructor may take the lock while its thread unwinds for some other reason.
    was_panicking: bool,
}

impl Locked<'_> {
    pub(super) fn wait_for_queued_read(&mut self) -> Result<()> {
        self.publish();
        self.state.idle_readers += 1;
        self.monitor.read_queued.wait(&mut self.state);
        self.state.idle_readers -= 1;
        self.state.is_reader_waking = false;
        self.check()
    }

    pub(super) fn wait_for_queued_write_back(&mut self) -> Result<()> {
        self.publish();
        self.monitor.write_back_queued.wait(&mut self.state);
        self.check()
    }

    pub(super) fn wait_for_any_slot(&mut self, patience: Duration) -> Result<()> {
        self.publish();
        self.monitor.any_slot_changed.wait_for(&mut self.state, patience);
        self.check()
    }

    pub(super) fn wait_for_slot(&mut self, slot: SlotId, patience: Duration) -> Result<()> {
        self.publish();
        self.monitor.queue_of(slot).wait_for(&mut self.state, patience);
        self.check()
    }

    fn check(&self) -> Result<()> {
        if self.state.has_panicked { Err(Error::after_panic()) } else { Ok(()) }
    }

    fn publish(&mut self) {
        let monitor = self.monitor;
        let state = &mut *self.state;
        let mut has_any_changed = false;
        while let Some(id) = state.schedule.cache.take_changed() {
            let cache = &state.schedule.cache;
            let published = &mut state.slots[id as usize];
            monitor.hits.publish(id, cache.slot(id), published.ticket);
            if published.published_key != cache.slot(id).key {
                // The old expert may only have moved to another slot.
                if let Some(old) = published.published_key.filter(|&old| cache.slot_of(old).is_none()) {
                    monitor.resident.remove(old);
                }
                published.published_key = cache.slot(id).key;
                if let Some(new) = published.published_key {
                    monitor.resident.insert(new);
                }
            }
            monitor.queue_of(id).notify_all();
            has_any_changed = true;
        }
        if has_any_changed {
            monitor.any_slot_changed.notify_all();
        }
        if state.is_closed {
            monitor.read_queued.notify_all();
        } else if state.idle_readers > 0 && !state.is_reader_waking && state.schedule.has_reads() {
            state.is_reader_waking = true;
            monitor.read_queued.notify_one();
        }
        if state.is_closed || state.schedule.has_write_backs() {
            monitor.write_back_queued.notify_one();
        }
    }

    fn stop_after_panic(&mut self) {
        let monitor = self.monitor;
        self.state.has_panicked = true;
        monitor.hits.clear();
        let others = [&monitor.read_queued, &monitor.write_back_queued, &monitor.any_slot_changed];
        for queue in monitor.slot_changed.iter().chain(others) {
            queue.notify_all();
        }
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() && !self.was_panicking {
            self.stop_after_panic();
        } else if !self.state.has_panicked {
            self.publish();
        }
    }
}
