//! Which experts are waiting to be written to the tier below. If the writer is behind, an expert is skipped.

use std::collections::VecDeque;

use super::offers::Offers;
use crate::cache::layout::Layout;
use crate::cache::{Cache, Key, PendingWriteBack};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum WriteBackMode {
    /// As it is evicted. Its slot is kept out of use until then, and one of so many spares in each pool stands in.
    OnEviction { spares: Vec<u32> },
    /// As soon as it is complete in RAM.
    OnArrival,
}

pub(crate) struct WriteBackConfig {
    pub mode: WriteBackMode,
    /// Whether the tier below has a use for an expert. It is asked under this tier's lock, so it must take none.
    pub is_wanted: Box<dyn Fn(Key) -> bool + Send>,
}

pub(super) enum Queued {
    Evicted(PendingWriteBack),
    Arrived(Key),
}

pub(super) struct WriteBackQueue {
    config: WriteBackConfig,
    /// Arrivals may fill it only as far as leaves room for every spare.
    queue: VecDeque<Queued>,
    skipped: u64,
}

impl WriteBackQueue {
    pub(super) fn new(config: WriteBackConfig, cache: &mut Cache) -> Self {
        if let WriteBackMode::OnEviction { spares } = &config.mode {
            for (pool, &count) in spares.iter().enumerate() {
                cache.keep_spares(pool, count);
            }
        }
        Self { config, queue: VecDeque::with_capacity(2 * cache.slots().len()), skipped: 0 }
    }

    /// Makes the eviction that leasing `key` would, if any, and queues the victim.
    pub(super) fn evict_for(&mut self, key: Key, cache: &mut Cache, offers: &mut Offers, layout: &Layout) {
        let layer = layout.keys.layer(key);
        if self.config.mode == WriteBackMode::OnArrival || cache.slot_of(key).is_some() || cache.has_free_slot(layer) {
            return;
        }
        let Some(victim) = cache.victim(layer) else { return };
        let is_complete = cache.has(victim, layout.layer_of(victim).all_extents());
        if !is_complete || !(self.config.is_wanted)(victim) {
            cache.evict(victim);
            return;
        }
        offers.take_back(cache, victim);
        if cache.slot_of(victim).is_none() {
            return;
        }
        match cache.evict_for_write_back(victim) {
            Some(pending) => self.queue.push_back(Queued::Evicted(pending)),
            None => self.skipped += 1,
        }
    }

    /// The expert has just become complete in RAM.
    pub(super) fn arrived(&mut self, key: Key, cache: &Cache, layout: &Layout) {
        let pool = cache.pool_of_layer(layout.keys.layer(key));
        let writes_on_arrival = match &self.config.mode {
            WriteBackMode::OnArrival => true,
            // A pool that started with every expert has no spares, so once it has shrunk this is the only chance.
            WriteBackMode::OnEviction { spares } => spares[pool] == 0 && !cache.retired(pool).is_empty(),
        };
        if !writes_on_arrival || !(self.config.is_wanted)(key) {
            return;
        }
        if self.queue.len() < cache.slots().len() {
            self.queue.push_back(Queued::Arrived(key));
        } else {
            self.skipped += 1;
        }
    }

    pub(super) fn pop(&mut self) -> Option<Queued> {
        self.queue.pop_front()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub(super) fn skipped(&self) -> u64 {
        self.skipped
    }
}
