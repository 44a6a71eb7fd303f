//! Lending slots out: a wave's leases, and waiting for their reads.

use std::sync::Arc;
use std::time::Instant;

use super::lease::{ExpertLease, NO_TICKET, Ticket};
use super::monitor::{Locked, Monitor};
use crate::cache::{ExtentSet, Lease};
use crate::error::{Code, Error, Result};

/// What is read after the extents that are wanted now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReadAhead {
    Nothing,
    /// The leases will last for the layer's other passes too.
    OtherExtents,
}

/// Holds one wave at a time. The bytes that it lends borrow from it, so they cannot outlast their leases.
pub(crate) struct Leases {
    monitor: Arc<Monitor>,
    layer: usize,
    ticket: Ticket,
    held: Vec<Lease>,
    /// The same, as a host sees them.
    lent: Vec<ExpertLease>,
}

/// Makes a wave of the leases that are held, and returns its ticket.
fn lend(monitor: &Monitor, state: &mut Locked, layer: usize, held: &[Lease], lent: &mut Vec<ExpertLease>) -> Ticket {
    let ticket = state.last_ticket.checked_add(1).unwrap_or(NO_TICKET + 1);
    state.last_ticket = ticket;
    state.live_tickets.push(ticket);
    for &lease in held {
        state.slots[lease.slot() as usize].ticket = ticket;
        let expert = monitor.layout.keys.expert(state.schedule.key_of(lease));
        lent.push(ExpertLease { layer: layer as u32, expert, slot: lease.slot(), generation: ticket });
    }
    ticket
}

impl Leases {
    pub(super) fn new(monitor: Arc<Monitor>) -> Self {
        let most = monitor.layout.most_experts();
        Self { monitor, layer: 0, ticket: NO_TICKET, held: Vec::with_capacity(most), lent: Vec::with_capacity(most) }
    }

    pub(crate) fn list(&self) -> &[ExpertLease] {
        &self.lent
    }

    /// Ends the last wave, and leases at least one of `pending`, waiting for a slot if others hold them all.
    pub(crate) fn take(&mut self, layer: usize, pending: &mut Vec<u32>) -> Result<()> {
        self.release();
        let Self { monitor, held, .. } = self;
        let mut state = monitor.lock()?;
        let asked = Instant::now();
        state.schedule.lease_wave(layer, pending, held);
        while held.is_empty() {
            let Some(&expert) = pending.first() else { return Ok(()) };
            let Some(patience) = monitor.stall_timeout.checked_sub(asked.elapsed()) else {
                let cause = format!("stalled: no slot came free in {:?}", monitor.stall_timeout);
                return Err(Error::new(Code::Stalled, cause).at(
                    "lease",
                    monitor.layout.layers[layer].block,
                    expert,
                    None,
                ));
            };
            state.wait_for_any_slot(patience)?;
            state.schedule.lease_wave(layer, pending, held);
        }
        self.ticket = lend(monitor, &mut state, layer, held, &mut self.lent);
        self.layer = layer;
        Ok(())
    }

    /// Ends the last wave, and leases at most so many of `candidates` as need no read. It never waits.
    pub(crate) fn take_complete(
        &mut self,
        layer: usize,
        candidates: impl Iterator<Item = u32>,
        most: usize,
    ) -> Result<()> {
        self.release();
        let monitor = &self.monitor;
        let mut state = monitor.lock()?;
        let keys = candidates.map(|expert| monitor.layout.keys.key(layer, expert));
        self.held.extend(keys.filter_map(|key| state.schedule.lease_if_complete(key)).take(most));
        if !self.held.is_empty() {
            self.ticket = lend(monitor, &mut state, layer, &self.held, &mut self.lent);
            self.layer = layer;
        }
        Ok(())
    }

    /// In a prompt's one pass, keeps the wave's experts resident until their layer is done.
    pub(crate) fn hold(&self) -> Result<()> {
        self.monitor.lock()?.schedule.hold_wave(&self.held);
        Ok(())
    }

    /// Starts the reads that the wave lacks.
    pub(crate) fn read(&self, extents: ExtentSet, ahead: ReadAhead) -> Result<()> {
        let mut state = self.monitor.lock()?;
        state.schedule.demand(&self.held, extents);
        if ahead == ReadAhead::OtherExtents {
            // In the order of use: every expert's first extent before any one's second.
            for extent in self.monitor.layout.layers[self.layer].all_extents().iter() {
                state.schedule.demand(&self.held, ExtentSet::only(extent));
            }
        }
        Ok(())
    }

    /// A part of the `index`th expert, once it has been read. Any number of threads may wait at once.
    pub(crate) fn wait(&self, index: usize, part: u32) -> Result<&[u8]> {
        let missing = || Error::invalid(format!("the wave has no expert number {index}"));
        let span = wait_for_part(&self.monitor, self.lent.get(index).ok_or_else(missing)?, part)?;
        // SAFETY: the part is ready, and stays so while it is leased. Ending the lease takes `&mut self`.
        Ok(unsafe { &*span })
    }

    pub(crate) fn wait_for_all(&self, extents: ExtentSet) -> Result<()> {
        for lease in &self.lent {
            for extent in extents.iter() {
                wait_for_extent(&self.monitor, lease, extent)?;
            }
        }
        Ok(())
    }

    pub(crate) fn release(&mut self) {
        if self.held.is_empty() {
            return;
        }
        if let Ok(mut state) = self.monitor.lock() {
            state.live_tickets.retain(|&ticket| ticket != self.ticket);
            for &lease in &self.held {
                state.schedule.cache.release(lease).expect("a wave ends once");
                let slot = &mut state.slots[lease.slot() as usize];
                if slot.ticket == self.ticket {
                    slot.ticket = NO_TICKET;
                }
            }
        }
        self.held.clear();
        self.lent.clear();
    }
}

impl Drop for Leases {
    fn drop(&mut self) {
        self.release();
    }
}

/// `lease` may be a stale copy, or made up.
pub(super) fn wait_for_part(monitor: &Monitor, lease: &ExpertLease, part: u32) -> Result<*mut [u8]> {
    let part = monitor.layout.layer(lease.layer)?.locate(lease.expert, part)?;
    wait_for_extent(monitor, lease, part.extent)?;
    Ok(monitor.memory.span(lease.slot, part.range))
}

fn wait_for_extent(monitor: &Monitor, lease: &ExpertLease, extent: usize) -> Result<()> {
    if monitor.hits.is_ready(lease, extent) {
        return Ok(());
    }
    let Some(_sleeper) = monitor.sleepers.poll_or_join(|| monitor.hits.is_ready(lease, extent)) else { return Ok(()) };
    let outcome = monitor.lock().and_then(|mut state| {
        state.stalled.enter();
        let outcome = sleep_until_read(monitor, &mut state, lease, extent);
        state.stalled.leave();
        outcome
    });
    let block = monitor.layout.layers[lease.layer as usize].block;
    outcome.map_err(|error| error.at("read", block, lease.expert, Some(lease.slot)))
}

fn sleep_until_read(monitor: &Monitor, state: &mut Locked, lease: &ExpertLease, extent: usize) -> Result<()> {
    let key = monitor.layout.keys.key(lease.layer as usize, lease.expert);
    let asked = Instant::now();
    loop {
        let is_live = state.live_tickets.contains(&lease.generation);
        if !is_live || state.schedule.cache.slot_of(key) != Some(lease.slot) {
            return Err(Error::new(Code::Stale, "the lease is stale"));
        }
        let slot = state.schedule.cache.slot(lease.slot);
        if slot.ready.contains(ExtentSet::only(extent)) {
            return Ok(());
        }
        if !slot.reading.contains(ExtentSet::only(extent)) {
            let fault = state.schedule.fault(lease.slot, extent).cloned();
            return Err(fault.unwrap_or_else(|| Error::invalid("this part was not asked for")));
        }
        // A long queue on a slow source is no stall, so long as it moves.
        let last_progress = if state.schedule.is_queued(lease.slot, extent) {
            state.last_read_ended
        } else {
            state.slots[lease.slot as usize].read_started
        };
        let Some(patience) = monitor.stall_timeout.checked_sub(asked.max(last_progress).elapsed()) else {
            let cause = format!("stalled: the read gave nothing in {:?}", monitor.stall_timeout);
            return Err(Error::new(Code::Stalled, cause));
        };
        state.wait_for_slot(lease.slot, patience)?;
    }
}

/// Routed experts that hold slots together. Those that need no read come first.
pub struct Wave<'a> {
    pub(crate) leases: &'a Leases,
    pub(crate) remaining: usize,
}

impl<'a> Wave<'a> {
    /// One for each expert.
    pub fn leases(&self) -> &'a [ExpertLease] {
        self.leases.list()
    }

    /// Routed experts left for later waves.
    pub fn remaining(&self) -> usize {
        self.remaining
    }

    /// A part of the wave's `index`th expert, once it has been read. Any number of threads may wait at once.
    pub fn wait(&self, index: usize, part: u32) -> Result<&'a [u8]> {
        self.leases.wait(index, part)
    }
}
