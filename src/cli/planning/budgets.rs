//! How RAM is likely to be divided.

use serde::Serialize;

use super::sizes::Sizes;
use crate::gguf::Gguf;
use crate::gguf::header::Header;
use crate::gguf::value::Value;
use crate::report::MIB;

/// The server itself, its compute buffers and its prompt cache, roughly.
const HOST_BYTES: u64 = 160 * MIB;

/// As if every layer had full attention in 16 bits, which overstates it for models that have less.
fn kv_cache_bytes(header: &Header, context: u64) -> Option<u64> {
    let blocks = header.model_number("block_count")?;
    let heads = header.model_number("attention.head_count")?;
    let head_width = header.model_number("embedding_length")?.checked_div(heads)?;
    let key_width = header.model_number("attention.key_length").unwrap_or(head_width) as f64;
    let value_width = header.model_number("attention.value_length").unwrap_or(head_width) as f64;
    let kv_heads = header.model_value("attention.head_count_kv").and_then(Value::integers).unwrap_or(vec![heads]);
    let mean_kv_heads = kv_heads.iter().map(|&heads| heads as f64).sum::<f64>() / kv_heads.len() as f64;
    Some((2.0 * context as f64 * blocks as f64 * mean_kv_heads * (key_width + value_width)) as u64)
}

#[derive(Serialize)]
pub(crate) struct Budgets {
    pub context: u64,
    pub kv_cache_bytes: Option<u64>,
    /// The least memory that the model can run in.
    pub least_memory_bytes: u64,
    /// As `least_memory_bytes`, but with the arena that was asked for.
    #[serde(skip)]
    pub needed_bytes: u64,
    pub fits: bool,
    pub l2_bytes: u64,
    pub share_cached: f64,
}

impl Budgets {
    pub(crate) fn choose(model: &Gguf, sizes: &Sizes, context: u64, available: u64, l2_bytes: Option<u64>) -> Self {
        let kv_cache_bytes = kv_cache_bytes(&model.header, context);
        let fixed = (sizes.dense_bytes + HOST_BYTES).saturating_add(kv_cache_bytes.unwrap_or(0));
        let room = expert_arena::comfortable_budget(available.saturating_sub(fixed));
        let l2_bytes = l2_bytes.unwrap_or(room).min(sizes.expert_bytes);
        Self {
            context,
            kv_cache_bytes,
            least_memory_bytes: fixed.saturating_add(sizes.smallest_arena_bytes),
            needed_bytes: fixed.saturating_add(l2_bytes.max(sizes.smallest_arena_bytes)),
            fits: l2_bytes >= sizes.smallest_arena_bytes && fixed.saturating_add(l2_bytes) <= available,
            l2_bytes,
            share_cached: if sizes.expert_bytes == 0 { 1.0 } else { l2_bytes as f64 / sizes.expert_bytes as f64 },
        }
    }
}
