//! A model's attention, as if every layer had full attention. That overstates it for models that have less.

use expert_arena::internal::GgmlType;
use expert_arena::internal::gguf::header::Header;
use expert_arena::internal::gguf::value::Value;

use super::server_flags::Usage;

pub(crate) struct Attention {
    blocks: f64,
    heads: f64,
    mean_kv_heads: f64,
    key_width: f64,
    value_width: f64,
}

fn bytes_per_value(storage: GgmlType) -> f64 {
    storage.block_bytes() as f64 / storage.block_values() as f64
}

impl Attention {
    pub(crate) fn of(header: &Header) -> Option<Self> {
        let heads = header.model_number("attention.head_count")?;
        let head_width = header.model_number("embedding_length")?.checked_div(heads)?;
        let key_width = header.model_number("attention.key_length").unwrap_or(head_width);
        let value_width = header.model_number("attention.value_length").unwrap_or(head_width);
        let kv_heads = header.model_value("attention.head_count_kv").and_then(Value::integers).unwrap_or(vec![heads]);
        Some(Self {
            blocks: header.model_number("block_count")? as f64,
            heads: heads as f64,
            mean_kv_heads: kv_heads.iter().map(|&heads| heads as f64).sum::<f64>() / kv_heads.len() as f64,
            key_width: key_width as f64,
            value_width: value_width as f64,
        })
    }

    pub(crate) fn is_overstated(header: &Header) -> bool {
        let signs = ["attention.sliding_window", "attention.kv_lora_rank", "ssm.state_size"];
        signs.iter().any(|key| header.model_value(key).is_some())
    }

    pub(crate) fn kv_cache_bytes(&self, context: u64, usage: &Usage) -> u64 {
        let key_bytes = self.key_width * bytes_per_value(usage.key_type);
        let value_bytes = self.value_width * bytes_per_value(usage.value_type);
        (context as f64 * self.blocks * self.mean_kv_heads * (key_bytes + value_bytes)) as u64
    }

    /// For one token to attend to another.
    pub(crate) fn multiply_adds_per_pair(&self) -> f64 {
        self.blocks * self.heads * (self.key_width + self.value_width)
    }
}
