//! How RAM is likely to be divided. The host's needs are estimated here, and the library does the rest.

use expert_arena::internal::sizing::{Budget, HostMemory, RamRequest};
use serde::Serialize;

use super::attention::Attention;
use super::context::{self, Room};
use super::server_flags::Usage;
use super::sizes::Sizes;
use crate::report::MIB;
use expert_arena::internal::gguf::Gguf;

/// The server's own code, vocabulary and heap, roughly.
const PROCESS_BYTES: u64 = 64 * MIB;
/// Its compute buffers, roughly: only a server that has built the model's graph knows.
const COMPUTE_BYTES: u64 = 64 * MIB;
/// More than any model within the limits needs.
const MOST_MIB: u64 = 1 << 32;

#[derive(Serialize)]
pub(crate) struct Budgets {
    pub context: u64,
    pub kv_cache_bytes: Option<u64>,
    /// The dense weights and KV cache that `-ngl` takes out of RAM.
    pub gpu_bytes: u64,
    /// The least memory that the model can run in.
    pub least_memory_bytes: u64,
    /// As `least_memory_bytes`, but with the arena that was asked for.
    #[serde(skip)]
    pub needed_bytes: u64,
    pub fits: bool,
    pub l2_bytes: u64,
    pub share_cached: f64,
}

fn request(sizes: &Sizes, budget: Budget) -> RamRequest {
    let mut host = HostMemory::default();
    host.compute_bytes = COMPUTE_BYTES;
    host.table_bytes = sizes.table_bytes;
    RamRequest { limits: sizes.arena, budget, host, reserved_bytes: 0, can_shrink: true }
}

/// The arena that the server would take. `None` if it would refuse, or would have no room left for its own needs.
fn arena_within(request: RamRequest, available: u64) -> Option<u64> {
    let division = request.divide(available);
    let arena = division.arena_bytes().ok()?;
    (arena + division.host_bytes() <= available).then_some(arena)
}

/// The most that a machine with so much `memory` could give to experts, once `loaded` bytes are in place.
pub(crate) fn arena_beside(sizes: &Sizes, memory: u64, loaded: u64) -> Option<u64> {
    arena_within(request(sizes, Budget::Automatic), memory.checked_sub(PROCESS_BYTES.saturating_add(loaded))?)
}

/// The least memory in which a request fits, by bisection over whole MiB.
fn least_available(request: RamRequest) -> u64 {
    let mut too_little = 0;
    let mut enough = MOST_MIB;
    while enough - too_little > 1 {
        let middle = too_little.midpoint(enough);
        if arena_within(request, middle * MIB).is_some() {
            enough = middle;
        } else {
            too_little = middle;
        }
    }
    enough * MIB
}

/// What `memory` leaves beside the smallest arena. It errs high, since a limit that is too low changes answers.
pub(crate) fn most_for_prompt_cache(model: &Gguf, sizes: &Sizes, usage: &Usage, memory: u64) -> u64 {
    let context = context::choose(model, sizes, usage, Room { ram: memory, vram: None });
    let attention = Attention::of(&model.header).filter(|_| !Attention::is_overstated(&model.header));
    let kv_cache_bytes = attention.map_or(0, |attention| attention.kv_cache_bytes(context, usage));
    let left = memory.saturating_sub(PROCESS_BYTES + sizes.dense_bytes).saturating_sub(kv_cache_bytes);
    let beside_arena = RamRequest { host: HostMemory::default(), ..request(sizes, Budget::Automatic) };
    beside_arena.divide(left).comfortable().saturating_sub(sizes.arena.smallest_elastic)
}

fn share_of_layers_on_gpu(model: &Gguf, usage: &Usage) -> f64 {
    let blocks = model.header.model_number("block_count").unwrap_or(0).max(1);
    usage.gpu_layers.unwrap_or(0).min(blocks) as f64 / blocks as f64
}

impl Budgets {
    pub(crate) fn choose(model: &Gguf, sizes: &Sizes, usage: &Usage, room: Room, budget: Budget) -> Self {
        let context = context::choose(model, sizes, usage, room);
        let kv_cache_bytes = Attention::of(&model.header).map(|attention| attention.kv_cache_bytes(context, usage));
        let layer_bytes = sizes.block_bytes_per_token.saturating_add(kv_cache_bytes.unwrap_or(0));
        let gpu_bytes = (layer_bytes as f64 * share_of_layers_on_gpu(model, usage)) as u64;
        // The server divides what is left once these are in place.
        let loaded = (PROCESS_BYTES + sizes.dense_bytes).saturating_add(kv_cache_bytes.unwrap_or(0));
        let loaded = loaded.saturating_sub(gpu_bytes);
        let left = room.ram.saturating_sub(loaded);
        let asked = request(sizes, budget);
        let arena = arena_within(asked, left);
        let l2_bytes = match (arena, budget) {
            (Some(bytes), _) => bytes,
            (None, Budget::Automatic) => asked.divide(left).comfortable(),
            (None, _) => asked.most_arena_bytes(),
        };
        Self {
            context,
            kv_cache_bytes,
            gpu_bytes,
            least_memory_bytes: loaded.saturating_add(least_available(request(sizes, Budget::Automatic))),
            needed_bytes: loaded.saturating_add(least_available(asked)),
            fits: arena.is_some(),
            l2_bytes,
            share_cached: if l2_bytes >= sizes.arena.full { 1.0 } else { l2_bytes as f64 / sizes.arena.full as f64 },
        }
    }
}
