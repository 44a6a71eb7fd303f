//! Which run of blocks each machine should take. A token goes through them in turn, so their reading times add up.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use expert_arena::internal::gguf::Gguf;
use expert_arena::internal::gguf::experts::{is_experts, is_loaded};

use crate::planning::attention::Attention;
use crate::planning::budgets::arena_beside;
use crate::planning::server_flags::Usage;
use crate::planning::sizes::Sizes;
use crate::planning::speed::{LIKELY, usual_miss_rate};

/// In seconds. It decides only between splits that read nothing, in favour of one that fills the machines evenly.
const CROWDING_COST: f64 = 1e-6;

/// One block's bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Block {
    /// Its dense weights and KV cache.
    pub resident: u64,
    pub experts: u64,
    /// For one token.
    pub routed: u64,
}

/// What is to be divided.
pub(crate) struct Load<'a> {
    pub(super) model: &'a Gguf,
    sizes: &'a Sizes,
    blocks: Vec<Block>,
}

/// What one machine, or one device of a plain RPC server, has.
#[derive(Clone)]
pub(super) struct Offer {
    pub address: String,
    pub memory_bytes: u64,
    pub budget_bytes: Option<u64>,
    /// `None` for a plain RPC server, which must hold all of its layers.
    pub disk_bytes_per_second: Option<f64>,
    /// By block, whether it can have the experts.
    pub holds: Vec<bool>,
}

/// How a machine would fare with some blocks.
pub(super) struct Outcome {
    pub share_cached: f64,
    pub read_seconds: f64,
    /// Its blocks' size, as a multiple of its memory.
    crowding: f64,
}

impl<'a> Load<'a> {
    pub(crate) fn of(model: &'a Gguf, sizes: &'a Sizes, usage: &Usage, context: u64) -> Result<Self> {
        ensure!(!sizes.extrapolated, "the layers can be split only once every shard's header is here");
        let count = model.header.model_number("block_count").filter(|count| (1..=4096).contains(count));
        let count = count.context("the model does not say how many layers it has")?;
        let kv_cache_bytes =
            Attention::of(&model.header).map_or(0, |attention| attention.kv_cache_bytes(context, usage));
        let mut blocks = vec![Block { resident: kv_cache_bytes / count, ..Block::default() }; count as usize];
        for tensor in &model.tensors {
            let number = tensor.block().filter(|&number| is_loaded(&model.header, number));
            let Some(block) = number.and_then(|number| blocks.get_mut(number as usize)) else { continue };
            if is_experts(tensor) {
                block.experts += tensor.bytes;
            } else {
                block.resident += tensor.bytes;
            }
        }
        for layer in &model.layers {
            let expert_bytes: u64 = layer.parts.iter().map(|part| part.bytes).sum();
            let block = blocks.get_mut(layer.block as usize).context("the model has more layers than it says")?;
            block.routed += u64::from(layer.top_k) * expert_bytes;
        }
        Ok(Self { model, sizes, blocks })
    }

    pub(super) fn blocks(&self) -> usize {
        self.blocks.len()
    }

    /// The embeddings and the output, which stay on the first machine.
    pub(super) fn bytes_outside_blocks(&self) -> u64 {
        self.sizes.dense_bytes - self.sizes.block_bytes_per_token
    }

    /// `None` if the machine lacks the memory.
    pub(super) fn outcome(&self, offer: &Offer, blocks: Range<usize>) -> Option<Outcome> {
        let total = |field: fn(&Block) -> u64| self.blocks[blocks.clone()].iter().map(field).sum::<u64>();
        let [resident, expert_bytes, routed] = [total(|b| b.resident), total(|b| b.experts), total(|b| b.routed)];
        let crowding = (resident + expert_bytes) as f64 / offer.memory_bytes.max(1) as f64;
        let all_cached = Outcome { share_cached: 1.0, read_seconds: 0.0, crowding };
        if blocks.is_empty() {
            return Some(all_cached);
        }
        let Some(disk) = offer.disk_bytes_per_second else {
            return (crowding <= 1.0).then_some(all_cached);
        };
        let arena = arena_beside(self.sizes, offer.memory_bytes, resident)?;
        let arena = arena.min(offer.budget_bytes.unwrap_or(u64::MAX));
        let share_cached = (arena as f64 / expert_bytes.max(1) as f64).min(1.0);
        let read_seconds = usual_miss_rate(self.sizes, share_cached, LIKELY.locality) * routed as f64 / disk;
        Some(Outcome { share_cached, read_seconds, ..all_cached })
    }

    fn cost(&self, offer: &Offer, blocks: Range<usize>) -> Option<f64> {
        if offer.holds[blocks.clone()].contains(&false) {
            return None;
        }
        let outcome = self.outcome(offer, blocks.clone())?;
        Some(outcome.read_seconds + CROWDING_COST * outcome.crowding * blocks.len() as f64)
    }
}

impl Offer {
    /// Of those that it holds.
    pub(super) fn middle_block(&self) -> Option<usize> {
        let held: Vec<usize> = (0..self.holds.len()).filter(|&block| self.holds[block]).collect();
        held.get(held.len() / 2).copied()
    }
}

pub(super) fn ranges(counts: &[usize]) -> impl Iterator<Item = Range<usize>> {
    counts.iter().scan(0, |start, count| {
        let range = *start..*start + count;
        *start = range.end;
        Some(range)
    })
}

/// Fails if a machine is given a block whose experts it lacks.
pub(super) fn check(offers: &[Offer], counts: &[usize]) -> Result<()> {
    for (offer, blocks) in offers.iter().zip(ranges(counts)) {
        for block in blocks {
            ensure!(offer.holds[block], "{} has no shard with the experts of layer {block}", offer.address);
        }
    }
    Ok(())
}

/// The cheapest way to give `blocks` to `machines` in turn. `cost` is `None` for what a machine cannot take.
fn cheapest(blocks: usize, machines: usize, cost: impl Fn(usize, Range<usize>) -> Option<f64>) -> Option<Vec<usize>> {
    // By how many blocks the machines so far have taken: the least cost of that, and their counts.
    let mut ways: Vec<Option<(f64, Vec<usize>)>> = vec![None; blocks + 1];
    ways[0] = Some((0.0, Vec::new()));
    for machine in 0..machines {
        let way_to = |end: usize| {
            let from = |start: usize| {
                let (so_far, counts) = ways[start].as_ref()?;
                Some((so_far + cost(machine, start..end)?, [counts, &[end - start][..]].concat()))
            };
            (0..=end).filter_map(from).min_by(|(one, _), (another, _)| one.total_cmp(another))
        };
        ways = (0..=blocks).map(way_to).collect();
    }
    ways.pop()?.map(|(_, counts)| counts)
}

/// How many blocks each takes. `None` if they cannot run the model.
pub(super) fn best(load: &Load, offers: &[Offer]) -> Option<Vec<usize>> {
    cheapest(load.blocks(), offers.len(), |machine, blocks| load.cost(&offers[machine], blocks))
}

pub(super) fn obstacle(offers: &[Offer]) -> String {
    let memory = crate::report::size(offers.iter().map(|offer| offer.memory_bytes).sum());
    format!("the dense weights and the KV cache do not fit these machines' {memory}: lower the context with -c")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_memories(memories: &[f64], can_take: impl Fn(usize, &Range<usize>) -> bool) -> Option<Vec<usize>> {
        let cost = |machine: usize, blocks: Range<usize>| {
            can_take(machine, &blocks).then(|| (blocks.len() as f64).powi(2) / memories[machine])
        };
        cheapest(24, memories.len(), cost)
    }

    #[test]
    fn blocks_go_where_they_cost_least() {
        assert_eq!(with_memories(&[1.0; 3], |_, _| true).unwrap(), [8, 8, 8]);
        assert_eq!(with_memories(&[1.0, 2.0, 3.0], |_, _| true).unwrap(), [4, 8, 12]);
    }

    #[test]
    fn no_machine_gets_what_it_cannot_take() {
        let has_only_the_last_five = |machine, blocks: &Range<usize>| machine == 0 || blocks.start >= 19;
        assert_eq!(with_memories(&[1.0; 2], has_only_the_last_five).unwrap(), [19, 5]);
        assert_eq!(with_memories(&[1.0; 2], |_, blocks| blocks.len() < 12), None);
    }
}
