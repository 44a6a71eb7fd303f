//! One graph's experts, from op to op. After one failure there are no more, until the step ends.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crossbeam::utils::CachePadded;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::uses::Uses;
use crate::arena::{Arena, Session};
use crate::engine::ggml::Tensor;
use crate::error::{Error, Result};
use crate::tier::device::Routing;
use crate::tier::ram::ExpertLease;

/// A larger batch is a prompt's, even if every token has an output.
pub(crate) const LONGEST_DECODE_BATCH: usize = 32;

/// The routes that the session was last given. A layer's gate, up and down share them.
#[derive(Default)]
struct Routed {
    layer: Option<u32>,
    ids: Vec<i32>,
    is_through_l1: bool,
    /// A bit for each part that has been begun for these routes.
    parts: u32,
    awaits_forecast: bool,
    /// The next op's ids, kept so that decode does not allocate.
    next_ids: Vec<i32>,
}

/// As many of a batch's routed experts as RAM can hold at once. The leading thread writes it, and all read it.
#[derive(Default)]
pub(crate) struct Wave {
    pub leases: Vec<ExpertLease>,
    pub uses: Uses,
    pub(super) is_last: bool,
    /// There has been a failure, so the op's outputs are to be zeros.
    pub(super) has_given_up: bool,
}

/// By default it has no arena, and every expert counts as zero.
#[derive(Default)]
pub(crate) struct Stream {
    connection: Option<(Arena, Arc<std::sync::Mutex<Session>>)>,
    routed: Mutex<Routed>,
    wave: RwLock<Wave>,
    claimed_chunks: CachePadded<AtomicUsize>,
    has_failed: AtomicBool,
    failure: Mutex<Option<Error>>,
}

/// The tensor is often a view with gaps, and a session takes none.
unsafe fn pack_ids(tensor: &Tensor, packed: &mut Vec<i32>) {
    packed.clear();
    for token in 0..tensor.shape[1] {
        for rank in 0..tensor.shape[0] {
            // SAFETY: the caller vouches for the ids.
            packed.push(unsafe { tensor.row(token, 0).byte_add(rank * tensor.strides[0]).cast::<i32>().read() });
        }
    }
}

impl Stream {
    pub(crate) fn new(arena: &Arena) -> Self {
        let session = Arc::new(std::sync::Mutex::new(Session::new(arena)));
        Self { connection: Some((arena.clone(), session)), ..Self::default() }
    }

    /// For a host that also takes experts to a device.
    pub(crate) fn session(&self) -> Option<&Arc<std::sync::Mutex<Session>>> {
        self.connection.as_ref().map(|(_, session)| session)
    }

    pub(crate) fn fail(&self, error: Error) {
        self.failure.lock().get_or_insert(error);
        self.has_failed.store(true, Relaxed);
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    pub(crate) fn failure(&self) -> Option<Error> {
        self.failure.lock().clone()
    }

    /// Notes a failure or a panic instead of passing it on, as a thread that left an op early would miss its barriers.
    pub(crate) fn attempt<T>(&self, work: impl FnOnce() -> Result<T>) -> Option<T> {
        let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(Error::from_panic(&*panic)));
        outcome.map_err(|error| self.fail(error)).ok()
    }

    /// `None` after any failure.
    pub(crate) fn with_session<T>(&self, work: impl FnOnce(&mut Session) -> Result<T>) -> Option<T> {
        let session = self.session().filter(|_| !self.has_failed())?;
        self.attempt(|| work(&mut *session.lock().map_err(|_| Error::after_panic())?))
    }

    /// Has `tell` move the session on, unless these are further parts for the routes that it has. A part that is asked
    /// for twice belongs to a second pass through the layer. Returns false on failure.
    ///
    /// # Safety
    /// The ids have been computed, and are in RAM.
    pub(crate) unsafe fn route(
        &self,
        (layer, parts): (u32, u32),
        ids: &Tensor,
        is_through_l1: bool,
        tell: impl FnOnce(&mut Session, &[i32], u32) -> Result<()>,
    ) -> bool {
        let outcome = self.with_session(|session| {
            let routed = &mut *self.routed.lock();
            // SAFETY: the caller vouches for the ids.
            unsafe { pack_ids(ids, &mut routed.next_ids) };
            let is_same_batch = routed.layer == Some(layer) && routed.ids == routed.next_ids;
            if is_same_batch && routed.parts & parts == 0 && routed.is_through_l1 == is_through_l1 {
                routed.parts |= parts;
                routed.awaits_forecast = false;
                return Ok(());
            }
            routed.ids.clone_from(&routed.next_ids);
            tell(session, &routed.ids, ids.shape[0] as u32)?;
            self.wave.write().uses.sort(&routed.ids, ids.shape[0], session.experts_in(layer)?);
            routed.layer = Some(layer);
            routed.is_through_l1 = is_through_l1;
            routed.parts = parts;
            routed.awaits_forecast = true;
            Ok(())
        });
        outcome.is_some()
    }

    /// It ends the leases of the wave before, which no thread may still be computing.
    pub(super) fn take_wave(&self, parts: u32) {
        let mut wave = self.wave.write();
        wave.leases.clear();
        let remaining = self.with_session(|session| {
            let leased = session.wave(parts)?;
            wave.leases.extend_from_slice(leased.leases());
            Ok(leased.remaining())
        });
        wave.is_last = remaining.unwrap_or(0) == 0;
        wave.has_given_up = remaining.is_none();
        self.claimed_chunks.store(0, Relaxed);
    }

    pub(crate) fn wave(&self) -> RwLockReadGuard<'_, Wave> {
        self.wave.read()
    }

    /// How many chunks of this wave had been claimed before.
    pub(super) fn claim_chunk(&self) -> usize {
        self.claimed_chunks.fetch_add(1, Relaxed)
    }

    /// Blocks until the part has been read. It stays until the next wave. `None` after any failure.
    pub(crate) fn wait(&self, lease: &ExpertLease, part: u32) -> Option<*const u8> {
        let (arena, _) = self.connection.as_ref().filter(|_| !self.has_failed())?;
        arena.ram().wait_for_address(lease, part).map_err(|error| self.fail(error)).ok()
    }

    pub(crate) fn has_been_read(&self, lease: &ExpertLease, part: u32) -> bool {
        self.connection.as_ref().is_some_and(|(arena, _)| arena.ram().hit_index().address(lease, part).is_some())
    }

    /// Prefetches for the coming layers, if this is the layer's first op: only that is sure to multiply by what the
    /// router saw.
    ///
    /// # Safety
    /// The input has been computed, and has rows of floats.
    pub(crate) unsafe fn forecast(&self, layer: u32, input: &Tensor) {
        let Some((arena, _)) = &self.connection else { return };
        let [width, _, tokens, _] = input.shape;
        let is_first_op = std::mem::take(&mut self.routed.lock().awaits_forecast);
        let is_wasted = tokens > LONGEST_DECODE_BATCH && arena.model().layout.skips_prompt_tokens(layer as usize + 1);
        if is_first_op && !is_wasted {
            // SAFETY: the caller vouches for such a row for each token.
            let row = |token| unsafe { std::slice::from_raw_parts(input.row(0, token), width) };
            self.with_session(|session| session.forecast((0..tokens).map(row)));
        }
    }

    /// For the timing counters.
    pub(super) fn note_computed(&self) {
        self.with_session(|session| {
            session.computed();
            Ok(())
        });
    }

    /// Ends the leases before the next layer does.
    pub(crate) fn release(&self) {
        self.with_session(|session| {
            session.release();
            Ok(())
        });
    }

    /// Whether every part of the last layer has been computed, for a host that does not tell when a step ends.
    pub(crate) fn is_at_end_of_model(&self) -> bool {
        let Some((arena, _)) = &self.connection else { return false };
        let layers = &arena.model().layout.layers;
        let routed = self.routed.lock();
        let last = layers.len() - 1;
        routed.layer == Some(last as u32) && routed.parts.count_ones() == layers[last].parts()
    }

    /// Makes the stream ready for another graph. It fails if this one did, and its output must then not be used.
    pub(crate) fn end_step(&self, is_generated: bool) -> Result<()> {
        self.routed.lock().layer = None;
        let failure = self.failure.lock().take();
        self.has_failed.store(false, Relaxed);
        if let Some(session) = self.session() {
            session.lock().map_err(|_| Error::after_panic())?.end_step(is_generated && failure.is_none());
        }
        failure.map_or(Ok(()), Err)
    }
}
