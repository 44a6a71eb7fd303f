//! One stream of computation's use of the arena: route a layer, take its experts in waves, move on.

use std::time::{Duration, Instant};

use super::draft_check::DraftCheck;
use super::handle::Arena;
use super::moment::Moment;
use super::one_pass::OnePass;
use crate::cache::layout::{LayerLayout, MAX_BATCH_IDS};
use crate::cache::{Routes, SCAN_TOKENS};
use crate::error::{Code, Error, Result};
use crate::prefetch::{Forecaster, Pace};
use crate::telemetry::{StepKind, StepRoutes};
use crate::tier::device::{Batch, Routing, TierBelow};
use crate::tier::ram::{Leases, Loan, PolicySees, RamTier, ReadAhead, Wave};

/// The weight of each new layer in the average compute time.
const PACE_RATE: f32 = 1.0 / 32.0;

/// Sessions may run side by side on one arena. None allocates once it is under way.
pub struct Session {
    leases: Leases,
    arena: Arena,
    routes: Routes,
    /// The routes that the tier above does not serve.
    wanted: Routes,
    /// In a step that checks a draft, the first token's routes. The other tokens may never have been.
    certain: Routes,
    draft: Option<DraftCheck>,
    is_routed: bool,
    /// Experts that this pass over the layer has yet to lease.
    pending: Vec<u32>,
    forecaster: Forecaster,
    pace: Pace,
    last_routed: Option<Moment>,
    /// The first wave that the host has not yet said it is done with.
    busy_since: Option<Moment>,
    traced: StepRoutes,
    pass: Option<OnePass>,
}

fn check_ids(layer: &LayerLayout, ids: &[i32], top_k: u32) -> Result<()> {
    let count = ids.len();
    if count > MAX_BATCH_IDS {
        return Err(Error::new(Code::Limit, format!("{count} expert ids in one batch: the limit is {MAX_BATCH_IDS}")));
    }
    if count == 0 || top_k == 0 || !count.is_multiple_of(top_k as usize) {
        return Err(Error::invalid(format!("{count} expert ids are not {top_k} for each of one or more tokens")));
    }
    if let Some(id) = ids.iter().find(|&&id| id < -1 || id >= layer.experts as i32) {
        return Err(Error::invalid(format!(
            "expert {id} is out of range: layer {} has {}",
            layer.block, layer.experts
        )));
    }
    Ok(())
}

impl Session {
    /// It keeps the arena alive.
    pub fn new(arena: &Arena) -> Self {
        let model = arena.model();
        let most_experts = model.layout.most_experts();
        Self {
            leases: arena.ram().leases(),
            arena: arena.clone(),
            routes: Routes::new(most_experts),
            wanted: Routes::new(most_experts),
            certain: Routes::new(most_experts),
            draft: None,
            is_routed: false,
            pending: Vec::with_capacity(most_experts),
            forecaster: Forecaster::new(model.layout.clone(), model.routers.clone()),
            pace: Pace::default(),
            last_routed: None,
            busy_since: None,
            traced: StepRoutes::default(),
            pass: None,
        }
    }

    /// Until `end_step`, several micro-batches go through each layer before the next, and its experts are kept for them.
    /// The arena lends `carry_bytes` for what they carry from one layer to the next.
    pub(crate) fn begin_pass(&mut self, carry_bytes: usize) -> Result<()> {
        if self.pass.is_some() || self.is_routed {
            return Err(Error::invalid("a pass cannot begin before the last step has ended"));
        }
        let carry = self.arena.ram().lend(carry_bytes)?;
        self.pass = Some(OnePass::new(carry, &self.arena.model().layout, self.now()));
        Ok(())
    }

    /// Until `end_step`, each batch is one token and a draft of those after it, which do not teach the policy.
    pub(crate) fn begin_draft(&mut self) {
        self.draft = Some(DraftCheck::begin(self.arena.expert_time()));
    }

    /// `None` unless the step checks a draft.
    pub(crate) fn time_without_draft(&self) -> Option<Duration> {
        self.draft.as_ref().map(|draft| draft.plain_time(self.arena.expert_time()))
    }

    pub(crate) fn carry(&mut self) -> Result<&mut Loan> {
        let pass = self.pass.as_mut().ok_or_else(|| Error::invalid("no pass has begun"))?;
        Ok(&mut pass.carry)
    }

    /// Moves on to a layer, and ends the leases on the last. `ids` has `top_k` per token; -1 stands for no expert.
    pub fn route(&mut self, layer: u32, ids: &[i32], top_k: u32) -> Result<()> {
        let is_served_above = |_| false;
        self.route_below(Batch { layer, ids, top_k }, PolicySees::AllRoutes, is_served_above)
    }

    fn note_step_begun(&self, tokens: u32) {
        let kind = if tokens == 1 || self.draft.is_some() { StepKind::Decode } else { StepKind::Batch };
        let total = self.arena.tiers().total_cost();
        self.arena.tiers().last_answer.lock().begin_step(kind, total, Instant::now());
    }

    fn update_pace(&mut self) {
        let times = self.arena.ram().read_times();
        let now = Moment { at: Instant::now(), stalled: times.stalled };
        if let Some(last) = self.last_routed
            && self.routes.tokens() <= SCAN_TOKENS
        {
            let compute = now.computing_since(last).as_secs_f32();
            self.pace.compute += PACE_RATE * (compute - self.pace.compute);
        }
        self.last_routed = Some(now);
        self.pace.read = times.seconds_per_read * self.layer().extents.len() as f32;
    }

    /// Leases the next routed experts and starts reading `parts` of them, a bit mask of part numbers.
    ///
    /// Call it until none remain; the call after that starts another pass, for other parts. If all the experts fit at
    /// once, there is one wave, its other parts are read straight after, and its leases last until the next layer.
    pub fn wave(&mut self, parts: u32) -> Result<Wave<'_>> {
        if !self.is_routed {
            return Err(Error::invalid("no layer has been routed"));
        }
        let extents = self.layer().extents_of(parts)?;
        if self.busy_since.is_none() {
            self.busy_since = Some(self.now());
        }
        if !self.holds_all_wanted() {
            if self.pending.is_empty() {
                self.pending.extend_from_slice(self.wanted.experts());
            }
            self.leases.take(self.routes.layer(), &mut self.pending)?;
            if self.pass.is_some() {
                self.leases.hold()?;
            }
        }
        let ahead = if self.holds_all_wanted() { ReadAhead::OtherExtents } else { ReadAhead::Nothing };
        self.leases.read(extents, ahead)?;
        let prefetches = self.prefetches();
        if prefetches && let Some(pass) = &mut self.pass {
            pass.hint_next_layer(self.arena.ram(), &self.arena.model().layout)?;
        }
        if !self.arena.config().deferred_wait {
            self.leases.wait_for_all(match ahead {
                ReadAhead::OtherExtents => self.layer().all_extents(),
                ReadAhead::Nothing => extents,
            })?;
        }
        Ok(Wave { leases: &self.leases, remaining: self.pending.len() })
    }

    /// Prefetches for the coming layers, from this layer's input: one row per token. Call it after the first wave.
    pub fn forecast<'i>(&mut self, inputs: impl ExactSizeIterator<Item = &'i [f32]> + Clone) -> Result<()> {
        let width = inputs.clone().next().map(<[f32]>::len);
        if !self.is_routed || inputs.clone().any(|input| Some(input.len()) != width) {
            return Err(Error::invalid("a forecast needs a routed layer, and rows of one width"));
        }
        // A pass's few last tokens would be taken for generated ones, and spoil the forecaster's records.
        let is_redundant = |pass: &OnePass| pass.has_hinted_next_layer() || inputs.len() <= SCAN_TOKENS as usize;
        if !self.prefetches() || self.pass.as_ref().is_some_and(is_redundant) {
            return Ok(());
        }
        let in_l1 = &self.arena.device_report().resident;
        self.forecaster.prefetch(self.arena.ram(), in_l1, self.routes.layer(), inputs, self.pace)
    }

    /// Says that the host has finished multiplying by the waves so far. It only feeds `Stats::expert_seconds`.
    pub fn computed(&mut self) {
        let busy = self.take_busy_time();
        self.arena.add_compute_time(busy);
    }

    /// Ends a pass through the model, and every lease. `generated` says that its tokens belong in the trace.
    pub fn end_step(&mut self, generated: bool) {
        if let Some(mut pass) = self.pass.take() {
            // It fails only once the tier has stopped, which the next request reports.
            let _ = pass.leave_layer(self.arena.ram());
            if let Some(seconds) = pass.seconds_per_token(&self.arena.model().layout, self.now()) {
                self.arena.note_seconds_per_prompt_token(seconds);
            }
        }
        self.arena.ram().drop_hints();
        self.leases.release();
        if generated && let Some(trace) = self.arena.trace() {
            trace.lock().write(&self.traced);
        }
        if self.is_routed {
            self.arena.tiers().last_answer.lock().end_step(Instant::now());
        }
        self.traced.clear();
        self.forecaster.end_step();
        self.draft = None;
        self.is_routed = false;
        self.last_routed = None;
    }

    /// For a step whose tokens may yet be rejected: keeps its lines of the trace back, for `Arena::settle_trace`.
    /// Returns how many there are. Call it before `end_step`.
    pub fn hold_trace(&mut self) -> usize {
        let lines = self.arena.trace().map_or(0, |trace| trace.lock().hold(&self.traced));
        self.traced.clear();
        lines
    }

    pub(crate) fn experts_in(&self, layer: u32) -> Result<usize> {
        Ok(self.arena.model().layout.layer(layer)?.experts as usize)
    }

    fn layer(&self) -> &LayerLayout {
        &self.arena.model().layout.layers[self.routes.layer()]
    }

    fn prefetches(&self) -> bool {
        let config = self.arena.config();
        config.prefetch && config.deferred_wait
    }

    fn holds_all_wanted(&self) -> bool {
        self.leases.list().len() == self.wanted.experts().len()
    }

    fn now(&self) -> Moment {
        Moment { at: Instant::now(), stalled: self.arena.ram().read_times().stalled }
    }
}

impl Routing for Session {
    fn route_below(
        &mut self,
        Batch { layer, ids, top_k }: Batch,
        policy_sees: PolicySees,
        is_served_above: impl Fn(u32) -> bool,
    ) -> Result<()> {
        check_ids(self.arena.model().layout.layer(layer)?, ids, top_k)?;
        let tokens = ids.len() as u32 / top_k;
        if layer == 0 && !self.is_routed {
            self.note_step_begun(tokens);
        }
        self.routes.restart(layer as usize, tokens);
        for &id in ids.iter().filter(|&&id| id >= 0) {
            self.routes.add(id as u32, 1);
        }
        self.wanted.restart(layer as usize, tokens);
        for &expert in self.routes.experts().iter().filter(|&&expert| !is_served_above(expert)) {
            self.wanted.add(expert, self.routes.uses(expert).count);
        }
        self.is_routed = true;
        self.busy_since = None;
        self.pending.clear();
        self.forecaster.score(&self.routes);
        self.arena.tiers().usage.record(&self.routes);
        self.arena.tiers().history.record(&self.wanted);
        self.leases.release();
        if let Some(pass) = &mut self.pass {
            pass.add(self.arena.ram(), policy_sees.choose(&self.routes, &self.wanted))?;
            return self.arena.ram().route_in_pass(&self.routes, &self.wanted);
        }
        // A step that starts further in is a draft head's, not a token's.
        if self.arena.trace().is_some() && (layer == 0 || !self.traced.is_empty()) {
            self.traced.push(ids, top_k as usize);
        }
        let mut learnt = policy_sees.choose(&self.routes, &self.wanted);
        if let Some(draft) = &mut self.draft {
            draft.note_layer(self.routes.experts().len(), top_k as usize);
            self.certain.restart(layer as usize, 1);
            for &id in ids[..top_k as usize].iter().filter(|&&id| id >= 0 && learnt.uses(id as u32).count > 0) {
                self.certain.add(id as u32, 1);
            }
            learnt = &self.certain;
        }
        self.arena.ram().route(&self.routes, &self.wanted, learnt)?;
        self.update_pace();
        Ok(())
    }

    fn would_forecast(&self, layer: usize, tokens: usize, width: usize) -> bool {
        let has_l2 = !self.arena.config().staging_only;
        let is_decode = tokens <= SCAN_TOKENS as usize;
        self.prefetches()
            && has_l2
            && is_decode
            && self.forecaster.would_guess(self.arena.ram(), layer, width, self.pace)
    }

    fn forecast_behind_reads(&mut self, parts: u32, inputs: std::slice::Chunks<f32>) -> Result<()> {
        if self.wave(parts)?.remaining() == 0 {
            return self.forecast(inputs);
        }
        // The caller's first wave must be the first again.
        self.pending.clear();
        Ok(())
    }

    fn take_busy_time(&mut self) -> Duration {
        let Some(since) = self.busy_since.take() else { return Duration::ZERO };
        self.now().computing_since(since)
    }

    fn routes(&self) -> &Routes {
        &self.routes
    }

    fn wanted(&self) -> &Routes {
        &self.wanted
    }

    fn want_nothing(&mut self) {
        self.wanted.restart(self.routes.layer(), self.routes.tokens());
        self.pending.clear();
    }

    fn is_on(&self, ram: &RamTier) -> bool {
        std::ptr::eq(self.arena.ram(), ram)
    }

    fn can_spare_leases(&self) -> bool {
        self.leases.list().len() * 2 <= self.arena.ram().capacity_for(self.routes.layer()) as usize
    }

    fn hand_over(&mut self, heir: &mut Leases) {
        std::mem::swap(&mut self.leases, heir);
    }

    fn release(&mut self) {
        self.leases.release();
    }

    fn next_wave(&mut self, parts: u32) -> Result<Wave<'_>> {
        self.wave(parts)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.end_step(false);
    }
}
