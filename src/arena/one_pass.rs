//! A session's state while all of a prompt's micro-batches go through one layer before any goes on to the next.

use super::moment::Moment;
use crate::cache::Routes;
use crate::cache::layout::Layout;
use crate::error::Result;
use crate::tier::ram::{Loan, PrefetchHint, RamTier};

/// The next layer is read whole once this one has used so many eighths of its experts.
const DENSE_EIGHTHS: usize = 7;

pub(super) struct OnePass {
    pub carry: Loan,
    /// The present layer's routes over all micro-batches so far. The policy learns them as one batch, so that a prompt
    /// weighs no more against the hot experts for being long.
    unlearnt: Routes,
    has_hinted_next_layer: bool,
    began: Moment,
    /// Each token counts once for each layer that it has reached.
    layer_tokens: u64,
}

impl OnePass {
    pub(super) fn new(carry: Loan, layout: &Layout, began: Moment) -> Self {
        Self {
            carry,
            unlearnt: Routes::new(layout.most_experts()),
            has_hinted_next_layer: false,
            began,
            layer_tokens: 0,
        }
    }

    /// Call it before the tier is told of the routes, so that the policy knows the last layer as it gets its experts.
    pub(super) fn add(&mut self, ram: &RamTier, routes: &Routes) -> Result<()> {
        if routes.layer() != self.unlearnt.layer() {
            self.leave_layer(ram)?;
            self.unlearnt.restart(routes.layer(), 0);
        }
        self.unlearnt.extend(routes);
        self.layer_tokens += u64::from(routes.tokens());
        Ok(())
    }

    /// Of compute, so far.
    pub(super) fn seconds_per_token(&self, layout: &Layout, now: Moment) -> Option<f64> {
        let tokens = self.layer_tokens as f64 / layout.layers.len() as f64;
        (tokens >= 1.0).then(|| now.computing_since(self.began).as_secs_f64() / tokens)
    }

    pub(super) fn leave_layer(&mut self, ram: &RamTier) -> Result<()> {
        self.has_hinted_next_layer = false;
        if self.unlearnt.tokens() == 0 {
            return Ok(());
        }
        ram.learn(&self.unlearnt)
    }

    pub(super) fn has_hinted_next_layer(&self) -> bool {
        self.has_hinted_next_layer
    }

    /// A prompt that uses nearly all of this layer will do the same in the next, so that needs no forecast.
    pub(super) fn hint_next_layer(&mut self, ram: &RamTier, layout: &Layout) -> Result<()> {
        let layer = self.unlearnt.layer();
        let next = layer + 1;
        let is_dense = self.unlearnt.experts().len() * 8 >= layout.layers[layer].experts as usize * DENSE_EIGHTHS;
        if self.has_hinted_next_layer || !is_dense || layout.skips_prompt_tokens(next) {
            return Ok(());
        }
        self.has_hinted_next_layer = true;
        let hint = |expert| PrefetchHint { key: layout.keys.key(next, expert), is_worth_reading: true, was_hit: false };
        let mut hints: Vec<PrefetchHint> = (0..layout.layers[next].experts).map(hint).collect();
        ram.hint(&mut hints)
    }
}
