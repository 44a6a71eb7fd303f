//! The context size to serve a model with, where the user has not chosen one.

use expert_arena::internal::gguf::Gguf;

use super::attention::Attention;
use super::server_flags::Usage;
use super::sizes::Sizes;

const LEAST_TOKENS: u64 = 8192;
/// A coding agent's first request alone can be 20,000 tokens.
const AGENT_TOKENS: u64 = 32_768;
const MOST_TOKENS: u64 = 131_072;
/// Roughly. Only a server that has built the model's graph knows.
const DEVICE_COMPUTE_BYTES: u64 = 384 << 20;

/// What a server can have, in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub ram: u64,
    /// On all its GPUs, if it has any.
    pub vram: Option<u64>,
}

/// The KV cache takes memory from the experts: up to half of what is spare for an agent's needs, and an eighth beyond.
fn largest_that_fits(limit: u64, spare_bytes: u64, kv_cache_bytes: impl Fn(u64) -> u64) -> u64 {
    let mut tokens = MOST_TOKENS;
    while tokens > LEAST_TOKENS {
        let within_limit = tokens.min(limit);
        let allowed = if within_limit > AGENT_TOKENS { spare_bytes / 8 } else { spare_bytes / 2 };
        if kv_cache_bytes(within_limit) <= allowed {
            break;
        }
        tokens /= 2;
    }
    tokens.min(limit)
}

/// What is left of `vram` for experts and the KV cache.
pub(crate) fn beside_dense_layers(vram: u64, sizes: &Sizes, usage: &Usage) -> u64 {
    vram.saturating_sub(usage.fit_target_bytes).saturating_sub(DEVICE_COMPUTE_BYTES + sizes.dense_bytes_per_token)
}

/// As in stock, the context gives way if that keeps the whole model on the GPU.
fn halved_to_fit(tokens: u64, spare_bytes: u64, kv_cache_bytes: impl Fn(u64) -> u64) -> u64 {
    let mut halves =
        std::iter::successors(Some(tokens), |tokens| Some(tokens / 2).filter(|&half| half >= LEAST_TOKENS));
    halves.find(|&fewer| kv_cache_bytes(fewer) <= spare_bytes).unwrap_or(tokens)
}

/// In tokens, for all requests together, as `-c` takes it.
pub(crate) fn choose(model: &Gguf, sizes: &Sizes, usage: &Usage, room: Room) -> u64 {
    let limit = model.header.model_number("context_length").filter(|&tokens| tokens > 0).unwrap_or(LEAST_TOKENS);
    match usage.context {
        Some(0) => return limit,
        Some(tokens) => return tokens,
        None => {}
    }
    let Some(attention) = Attention::of(&model.header) else { return limit.min(LEAST_TOKENS) * usage.context_shares };
    // The KV cache lies beside the dense layers.
    let spare_bytes = match room.vram {
        Some(vram) if usage.gpu_layers != Some(0) => vram.saturating_sub(sizes.dense_bytes),
        _ => room.ram.saturating_sub(sizes.dense_bytes + sizes.arena.smallest),
    };
    let kv_cache_bytes = |tokens| attention.kv_cache_bytes(tokens * usage.context_shares, usage);
    let tokens = largest_that_fits(limit, spare_bytes, kv_cache_bytes);
    let beside_model = beside_dense_layers(room.vram.unwrap_or(0), sizes, usage).saturating_sub(sizes.expert_bytes);
    halved_to_fit(tokens, beside_model, kv_cache_bytes) * usage.context_shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agents_context_comes_before_the_experts_and_a_longer_one_after() {
        let chosen = |limit, spare| largest_that_fits(limit, spare, |tokens| tokens);
        assert_eq!([0, 32_768, 65_535].map(|spare| chosen(1 << 20, spare)), [8192, 16_384, 16_384]);
        assert_eq!([65_536, 524_287, 524_288].map(|spare| chosen(1 << 20, spare)), [32_768, 32_768, 65_536]);
        assert_eq!([1 << 20, 40_960, 4096].map(|limit| chosen(limit, 1 << 40)), [131_072, 40_960, 4096]);
    }

    #[test]
    fn the_context_gives_way_only_where_that_keeps_the_whole_model_on_the_gpu() {
        let chosen = |spare| halved_to_fit(32_768, spare, |tokens| tokens);
        assert_eq!([40_000, 20_000, 8192, 8191, 0].map(chosen), [32_768, 16_384, 8192, 32_768, 32_768]);
    }
}
