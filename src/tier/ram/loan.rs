//! Slots lent out as plain memory, for what a prompt carries from one layer to the next.

use std::ops::Range;
use std::sync::Arc;

use super::monitor::Monitor;
use super::schedule::Schedule;
use crate::MIB;
use crate::cache::{Cache, SlotId};
use crate::error::{Code, Error, Result};
use crate::sizing::one_pass::{PoolRoom, lendable_bytes};

struct LentSlot {
    id: SlotId,
    /// Which of the loan's bytes it holds.
    bytes: Range<usize>,
}

/// One run of bytes, over slots that may lie anywhere. They hold no expert until it is dropped.
pub(crate) struct Loan {
    monitor: Arc<Monitor>,
    slots: Vec<LentSlot>,
}

pub(super) fn room_in_pools(monitor: &Monitor, cache: &Cache) -> Vec<PoolRoom> {
    let mut rooms = Vec::new();
    for (index, pool) in monitor.pools.iter().enumerate() {
        let layer_sizes = pool.shape.layers.iter().map(|&layer| monitor.layout.layers[layer].experts);
        rooms.push(PoolRoom {
            slot_bytes: pool.slot_bytes as u64,
            capacity: cache.pool_capacity(index),
            experts: pool.experts,
            largest_layer: layer_sizes.max().unwrap_or(0),
        });
    }
    rooms
}

impl Loan {
    /// At the cost of the coldest experts.
    pub(super) fn take(monitor: &Arc<Monitor>, bytes: usize) -> Result<Self> {
        let mut loan = Self { monitor: monitor.clone(), slots: Vec::new() };
        loan.grow_to(bytes)?;
        if loan.len() < bytes {
            let message = format!("the arena cannot lend {} MiB now", (bytes as u64).div_ceil(MIB));
            return Err(Error::new(Code::OutOfMemory, message));
        }
        Ok(loan)
    }

    fn grow_to(&mut self, bytes: usize) -> Result<()> {
        let mut state = self.monitor.lock()?;
        let Schedule { cache, offers, .. } = &mut state.schedule;
        let rooms = room_in_pools(&self.monitor, cache);
        if bytes as u64 > lendable_bytes(&rooms) {
            return Ok(());
        }
        let mut lendable: Vec<u32> = rooms.iter().map(|room| room.lendable_slots()).collect();
        let mut end = 0;
        while end < bytes {
            let with_room = (0..lendable.len()).filter(|&pool| lendable[pool] > 0);
            let Some(roomiest) = with_room.max_by_key(|&pool| lendable[pool]) else { break };
            let Some(id) = cache.lend(roomiest) else {
                lendable[roomiest] = 0;
                continue;
            };
            offers.withdraw(id);
            lendable[roomiest] -= 1;
            let start = end;
            end += self.monitor.memory.slot_bytes(id);
            self.slots.push(LentSlot { id, bytes: start..end });
        }
        Ok(())
    }

    fn len(&self) -> usize {
        self.slots.last().map_or(0, |slot| slot.bytes.end)
    }

    pub(crate) fn write(&mut self, offset: usize, mut bytes: &[u8]) -> Result<()> {
        for span in self.spans(offset, bytes.len())? {
            let (piece, rest) = bytes.split_at(span.len());
            // SAFETY: a lent slot is no one else's, and `&mut self` keeps out the loan's other users.
            unsafe { &mut *span }.copy_from_slice(piece);
            bytes = rest;
        }
        Ok(())
    }

    pub(crate) fn read(&self, offset: usize, mut bytes: &mut [u8]) -> Result<()> {
        for span in self.spans(offset, bytes.len())? {
            let (piece, rest) = bytes.split_at_mut(span.len());
            // SAFETY: a lent slot is no one else's, and writing to it takes `&mut self`.
            piece.copy_from_slice(unsafe { &*span });
            bytes = rest;
        }
        Ok(())
    }

    fn spans(&self, start: usize, count: usize) -> Result<impl Iterator<Item = *mut [u8]>> {
        let end = start.saturating_add(count);
        if end > self.len() {
            return Err(Error::invalid(format!("{count} bytes at {start} lie outside the {} lent", self.len())));
        }
        let first = self.slots.partition_point(|slot| slot.bytes.end <= start);
        let touched = self.slots[first..].iter().take_while(move |slot| slot.bytes.start < end);
        Ok(touched.map(move |slot| {
            let from = start.max(slot.bytes.start) - slot.bytes.start;
            let to = end.min(slot.bytes.end) - slot.bytes.start;
            self.monitor.memory.span(slot.id, from..to)
        }))
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Ok(mut state) = self.monitor.lock() {
            for slot in &self.slots {
                state.schedule.cache.take_back(slot.id);
            }
        }
    }
}
