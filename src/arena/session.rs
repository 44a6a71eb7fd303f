//! One stream of computation's use of the arena: route a layer, take its experts in waves, move on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::handle::{Arena, Shared};
use crate::cache::layout::MAX_BATCH_IDS;
use crate::cache::{ExtentSet, Routes, SCAN_TOKENS};
use crate::error::{Code, Error, Result};
use crate::prefetch::forecast::{Forecaster, Pace};
use crate::telemetry::StepRoutes;
use crate::tier::ram::schedule::ExpertLease;

/// The weight of each new layer in the average compute time.
const PACE_RATE: f32 = 1.0 / 32.0;

/// Sessions may run side by side on one arena. None allocates once it is under way.
pub struct Session {
    arena: Arena,
    routes: Routes,
    /// The routes that the tier above does not serve.
    wanted: Routes,
    is_routed: bool,
    /// Experts that this pass over the layer has yet to lease.
    pending: Vec<u32>,
    leases: Vec<ExpertLease>,
    forecaster: Forecaster,
    pace: Pace,
    /// When the last layer was routed, and the stall time by then.
    last_route: Option<(Instant, Duration)>,
    /// The same for the first wave that the host has not yet said it is done with.
    busy_since: Option<(Instant, Duration)>,
    traced: StepRoutes,
}

/// Routed experts that hold slots together. Those that need no read come first.
pub struct Wave<'a> {
    shared: &'a Shared,
    leases: &'a [ExpertLease],
    remaining: usize,
}

impl<'a> Wave<'a> {
    pub fn leases(&self) -> &'a [ExpertLease] {
        self.leases
    }

    /// Routed experts left for later waves.
    pub fn remaining(&self) -> usize {
        self.remaining
    }

    /// A part of the wave's `index`th expert, once it has been read. Any number of threads may wait at once.
    pub fn wait(&self, index: usize, part: u32) -> Result<&'a [u8]> {
        let lease =
            self.leases.get(index).ok_or_else(|| Error::invalid(format!("the wave has no expert number {index}")))?;
        self.shared.wait(lease, part)
    }
}

impl Session {
    pub fn new(arena: &Arena) -> Self {
        let model = &arena.shared().model;
        let most_experts = model.layout.most_experts();
        Self {
            arena: arena.clone(),
            routes: Routes::new(most_experts),
            wanted: Routes::new(most_experts),
            is_routed: false,
            pending: Vec::with_capacity(most_experts),
            leases: Vec::with_capacity(most_experts),
            forecaster: Forecaster::new(model, most_experts),
            pace: Pace::default(),
            last_route: None,
            busy_since: None,
            traced: StepRoutes::default(),
        }
    }

    /// Moves on to a layer, and ends the leases on the last. `ids` has `top_k` per token; -1 stands for no expert.
    pub fn route(&mut self, layer: u32, ids: &[i32], top_k: u32) -> Result<()> {
        self.route_past(layer, ids, top_k, true, |_| false)
    }

    /// As `route`, but waves leave out the experts that are `above`. `learn_all` shows those to the policy too.
    pub(crate) fn route_past(
        &mut self,
        layer: u32,
        ids: &[i32],
        top_k: u32,
        learn_all: bool,
        above: impl Fn(u32) -> bool,
    ) -> Result<()> {
        let shared: &Arc<Shared> = self.arena.shared();
        let shape = shared.model.layout.layer(layer)?;
        if ids.len() > MAX_BATCH_IDS {
            return Err(Error::new(
                Code::Limit,
                format!("{} expert ids in one batch: the limit is {MAX_BATCH_IDS}", ids.len()),
            ));
        }
        if ids.is_empty() || top_k == 0 || !ids.len().is_multiple_of(top_k as usize) {
            return Err(Error::invalid(format!(
                "{} expert ids are not {top_k} for each of one or more tokens",
                ids.len()
            )));
        }
        if let Some(id) = ids.iter().find(|&&id| id < -1 || id >= shape.experts as i32) {
            return Err(Error::invalid(format!(
                "expert {id} is out of range: layer {} has {}",
                shape.block, shape.experts
            )));
        }
        self.routes.restart(layer as usize, ids.len() as u32 / top_k);
        ids.iter().filter(|&&id| id >= 0).for_each(|&id| self.routes.add(id as u32, 1));
        self.wanted.restart(layer as usize, self.routes.tokens());
        for &expert in self.routes.experts().iter().filter(|&&expert| !above(expert)) {
            self.wanted.add(expert, self.routes.uses(expert).count);
        }
        (self.is_routed, self.busy_since) = (true, None);
        self.pending.clear();
        self.forecaster.score(&shared.model, &self.routes);
        // A pass that starts further in is a draft head's, not a token's.
        if shared.trace.is_some() && (layer == 0 || !self.traced.is_empty()) {
            self.traced.push(ids, top_k as usize);
        }

        let mut state = shared.exchange.lock();
        shared.exchange.release(&mut state, &mut self.leases);
        state.schedule.cache.record(if learn_all { &self.routes } else { &self.wanted });
        state.schedule.route(&self.routes, &self.wanted);
        let now = (Instant::now(), state.stalled.elapsed());
        if let Some(last) = self.last_route.replace(now).filter(|_| self.routes.tokens() <= SCAN_TOKENS) {
            let compute = (now.0 - last.0).saturating_sub(now.1 - last.1).as_secs_f32();
            self.pace.compute += PACE_RATE * (compute - self.pace.compute);
        }
        self.pace.read = state.seconds_per_read * shape.extents.len() as f32;
        Ok(())
    }

    /// Leases the next routed experts and starts reading `parts` of them, a bit mask of part numbers.
    ///
    /// Call it until none remain; the call after that starts another pass, for other parts. If all the experts fit at
    /// once, there is one wave, its other parts are read straight after, and its leases last until the next layer.
    pub fn wave(&mut self, parts: u32) -> Result<Wave<'_>> {
        if !self.is_routed {
            return Err(Error::invalid("no layer has been routed"));
        }
        let shared: &Shared = self.arena.shared();
        let (exchange, layer) = (&shared.exchange, self.routes.layer());
        let shape = &shared.model.layout.layers[layer];
        let mut extents = shape.extents_of(parts)?;

        let mut state = exchange.lock();
        self.busy_since.get_or_insert_with(|| (Instant::now(), state.stalled.elapsed()));
        if self.leases.len() < self.wanted.experts().len() {
            exchange.release(&mut state, &mut self.leases);
            if self.pending.is_empty() {
                self.pending.extend_from_slice(self.wanted.experts());
            }
            exchange.lease(&mut state, layer, &mut self.pending, &mut self.leases)?;
        }
        let mut reads = state.schedule.demand(&self.leases, extents);
        if self.leases.len() == self.wanted.experts().len() {
            extents = shape.all_extents();
            reads += extents
                .iter()
                .map(|extent| state.schedule.demand(&self.leases, ExtentSet::only(extent)))
                .sum::<usize>();
        }
        drop(state);
        if reads > 0 {
            exchange.announce_work();
        }
        if !shared.config.deferred_wait {
            self.leases
                .iter()
                .try_for_each(|lease| extents.iter().try_for_each(|extent| exchange.wait_for_extent(lease, extent)))?;
        }
        Ok(Wave { shared, leases: &self.leases, remaining: self.pending.len() })
    }

    /// Prefetches for the coming layers, from this layer's input: one row per token. Call it after the first wave.
    pub fn forecast<'i>(&mut self, inputs: impl ExactSizeIterator<Item = &'i [f32]> + Clone) -> Result<()> {
        let shared: &Shared = self.arena.shared();
        let width = inputs.clone().next().map(<[f32]>::len);
        if !self.is_routed || inputs.clone().any(|input| Some(input.len()) != width) {
            return Err(Error::invalid("a forecast needs a routed layer, and rows of one width"));
        }
        if !(shared.config.prefetch && shared.config.deferred_wait) {
            return Ok(());
        }
        let (model, layer) = (&shared.model, self.routes.layer());
        let mut resident = 0_u32;
        let state = shared.exchange.lock();
        for (ahead, shape) in model.layout.layers[layer..].iter().enumerate().take(Forecaster::layers_ahead() + 1) {
            resident |= u32::from(state.schedule.cache.resident_in(layer + ahead) == shape.experts) << ahead;
        }
        drop(state);
        self.forecaster.guess(model, layer, inputs, self.pace, |target| resident >> (target - layer) & 1 == 1);
        if self.forecaster.submit(&mut shared.exchange.lock().schedule) {
            shared.exchange.announce_work();
        }
        Ok(())
    }

    /// Says that the host has finished multiplying by the waves so far. It only feeds `Stats::expert_seconds`.
    pub fn computed(&mut self) {
        let busy = self.take_busy_time();
        self.arena.shared().exchange.lock().computing += busy;
    }

    /// The time since the first of the last waves, less stalls.
    pub(crate) fn take_busy_time(&mut self) -> Duration {
        self.busy_since.take().map_or(Duration::ZERO, |(since, stalled)| {
            since.elapsed().saturating_sub(self.arena.shared().exchange.lock().stalled.elapsed() - stalled)
        })
    }

    pub(crate) fn routes(&self) -> &Routes {
        &self.routes
    }

    pub(crate) fn wanted(&self) -> &Routes {
        &self.wanted
    }

    pub(crate) fn is_on(&self, arena: &Arena) -> bool {
        Arc::ptr_eq(self.arena.shared(), arena.shared())
    }

    pub(crate) fn experts_in(&self, layer: u32) -> Result<usize> {
        Ok(self.arena.shared().model.layout.layer(layer)?.experts as usize)
    }

    /// Passes the leases on, unless they would leave other users of the layer's slots less than half.
    pub(crate) fn hand_over(&mut self, heir: &mut Vec<ExpertLease>) -> bool {
        let slots = self.arena.shared().exchange.lock().schedule.cache.slots_for(self.routes.layer());
        let can_be_spared = self.leases.len() * 2 <= slots as usize;
        if can_be_spared {
            heir.append(&mut self.leases);
        }
        can_be_spared
    }

    /// Ends the leases before the next layer does.
    pub(crate) fn release(&mut self) {
        self.arena.shared().release(&mut self.leases);
    }

    /// Ends a pass through the model, and every lease. `generated` says that its tokens belong in the trace.
    pub fn end_step(&mut self, generated: bool) {
        let shared = self.arena.shared();
        let mut state = shared.exchange.lock();
        state.schedule.drop_forecasts(usize::MAX);
        shared.exchange.release(&mut state, &mut self.leases);
        drop(state);
        if let Some(trace) = shared.trace.as_ref().filter(|_| generated) {
            trace.lock().write(&self.traced);
        }
        self.traced.clear();
        self.forecaster.end_step();
        (self.is_routed, self.last_route) = (false, None);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.end_step(false);
    }
}
