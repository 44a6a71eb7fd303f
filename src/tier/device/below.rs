//! What the device tier needs of whoever joins it to the RAM tier.

use std::time::Duration;

use crate::cache::Routes;
use crate::cache::layout::Layout;
use crate::error::Result;
use crate::telemetry::{DeviceReport, Log};
use crate::tier::ram::{Leases, PolicySees, RamTier, Wave};

/// The RAM tier of one model. Holding it keeps that running.
pub(crate) trait TierBelow: Send {
    fn ram(&self) -> &RamTier;
    fn layout(&self) -> &Layout;
    fn log(&self) -> &Log;
    fn device_report(&self) -> &DeviceReport;
    /// Without one, RAM has only the room that reads need on their way to a device.
    fn has_l2(&self) -> bool;
    fn is_elastic(&self) -> bool;
}

/// One stream of computation, which takes from RAM the experts that the device lacks.
pub(crate) trait Routing {
    fn is_on(&self, ram: &RamTier) -> bool;
    /// Moves on to a layer. Waves then leave out the experts that the tier above serves.
    fn route_below(
        &mut self,
        batch: Batch,
        policy_sees: PolicySees,
        is_served_above: impl Fn(u32) -> bool,
    ) -> Result<()>;
    fn routes(&self) -> &Routes;
    /// The routes that the tier above does not serve.
    fn wanted(&self) -> &Routes;
    /// The tier above has come to serve those too.
    fn want_nothing(&mut self);
    fn next_wave(&mut self, parts: u32) -> Result<Wave<'_>>;
    /// Whether a forecast from such an input would do anything, as fetching that is a cost.
    fn would_forecast(&self, layer: usize, tokens: usize, width: usize) -> bool;
    /// Starts this layer's own reads first. If they do not fit in one wave, L2 has no room for a prefetch either.
    fn forecast_behind_reads(&mut self, parts: u32, inputs: std::slice::Chunks<f32>) -> Result<()>;
    /// Whether the leases could outlast the layer and still leave other users of its slots half of them.
    fn can_spare_leases(&self) -> bool;
    /// Passes the leases on to `heir`, which holds none.
    fn hand_over(&mut self, heir: &mut Leases);
    /// Ends the leases before the next layer does.
    fn release(&mut self);
    /// The time since the first of the last waves, less stalls.
    fn take_busy_time(&mut self) -> Duration;
}

/// One layer's routes: `top_k` ids for each token.
#[derive(Clone, Copy)]
pub(crate) struct Batch<'a> {
    pub layer: u32,
    pub ids: &'a [i32],
    pub top_k: u32,
}
