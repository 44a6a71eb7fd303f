//! One MUL_MAT_ID, or two that have the same input and routes, as the uses of each expert.

use anyhow::{Context, Result, ensure};

use super::weights::CachedWeights;
use crate::arena::Arena;
use crate::plugin::ggml::Tensor;
use crate::tier::ram::ExpertLease;

#[derive(Clone, Copy, Default)]
pub(super) struct Use {
    pub rank: usize,
    pub token: usize,
}

/// A node whose weights are cached.
#[derive(Clone, Copy)]
pub(super) struct Output<'a> {
    pub node: &'a Tensor,
    pub weights: &'a Tensor,
    pub input: &'a Tensor,
    pub ids: &'a Tensor,
    pub cached: CachedWeights,
}

impl<'a> Output<'a> {
    pub(super) fn new(node: &'a Tensor, cached: CachedWeights) -> Result<Self> {
        let source = |index| node.source(index).context("a product lacks an operand");
        let output = Self { node, weights: source(0)?, input: source(1)?, ids: source(2)?, cached };
        let is_usual = node.has_rows_of_floats() && output.input.has_rows_of_floats() && output.ids.is_of_ids();
        ensure!(is_usual && node.source(3).is_none(), "{} has operands that the plug-in does not know", node.name());
        Ok(output)
    }

    /// Gate and up can share a pass over the routes, and a conversion of their input.
    pub(super) fn can_pair_with(&self, next: &Self) -> bool {
        let input_type = |output: &Self| output.cached.kernel.map(|checked| checked.input_type);
        let has_same_operands = std::ptr::eq(self.input, next.input) && std::ptr::eq(self.ids, next.ids);
        let is_another_part = self.cached.layer == next.cached.layer && self.cached.part != next.cached.part;
        has_same_operands && is_another_part && input_type(self) == input_type(next)
    }

    pub(super) fn column(&self, used: Use) -> *mut f32 {
        self.node.row(used.rank, used.token)
    }

    /// Gate and up have one row for all of a token's ranks. Down has one for each.
    pub(super) fn input_rank(&self, used: Use) -> usize {
        used.rank % self.input.shape[1]
    }
}

/// A batch's routes, sorted by expert.
#[derive(Default)]
pub(super) struct Uses {
    sorted: Vec<Use>,
    /// For the id -1, then for each expert, and then the end.
    starts: Vec<usize>,
}

impl Uses {
    /// A counting sort. The library has checked the ids.
    pub(super) fn sort(&mut self, ids: &[i32], top_k: usize, experts: usize) {
        self.starts.clear();
        self.starts.resize(experts + 2, 0);
        for id in ids {
            self.starts[(id + 1) as usize] += 1;
        }
        for index in 1..self.starts.len() {
            self.starts[index] += self.starts[index - 1];
        }
        // Each entry is now the end of its expert's uses, and filling them in backwards moves it to their start.
        self.sorted.resize(ids.len(), Use::default());
        for (index, id) in ids.iter().enumerate().rev() {
            let start = &mut self.starts[(id + 1) as usize];
            *start -= 1;
            self.sorted[*start] = Use { rank: index % top_k, token: index / top_k };
        }
    }

    pub(super) fn of(&self, expert: u32) -> &[Use] {
        &self.sorted[self.starts[expert as usize + 1]..self.starts[expert as usize + 2]]
    }

    pub(super) fn of_no_expert(&self) -> &[Use] {
        &self.sorted[..self.starts[1]]
    }
}

/// What is to be computed from one wave of leases.
#[derive(Clone, Copy)]
pub(super) struct Wave<'a> {
    pub arena: &'a Arena,
    pub leases: &'a [ExpertLease],
    pub uses: &'a Uses,
    pub outputs: &'a [Output<'a>],
}

impl Wave<'_> {
    /// Blocks until they have been read. They stay until the session's next wave.
    pub(super) fn weights(&self, lease: &ExpertLease, output: &Output) -> crate::Result<*const u8> {
        self.arena.ram().wait_for_address(lease, output.cached.part)
    }

    pub(super) fn has_been_read(&self, lease: &ExpertLease) -> bool {
        let hits = self.arena.ram().hit_index();
        self.outputs.iter().all(|output| hits.address(lease, output.cached.part).is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_use_is_under_its_expert_in_the_order_of_the_batch() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut uses = Uses::default();
        for _ in 0..100 {
            let (top_k, experts) = (random.usize(1..5), random.i32(1..9));
            let ids: Vec<i32> = (0..top_k * random.usize(1..20)).map(|_| random.i32(-1..experts)).collect();
            uses.sort(&ids, top_k, experts as usize);
            for id in -1..experts {
                let found = if id < 0 { uses.of_no_expert() } else { uses.of(id as u32) };
                let places = found.iter().map(|used| used.token * top_k + used.rank);
                assert!(places.eq((0..ids.len()).filter(|&place| ids[place] == id)));
            }
        }
    }
}
