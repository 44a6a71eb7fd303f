//! A model's attention, as if every layer had full attention in 16 bits. That overstates it for models that have less.

use expert_arena::gguf::header::Header;
use expert_arena::gguf::value::Value;

pub(crate) struct Attention {
    blocks: f64,
    heads: f64,
    mean_kv_heads: f64,
    /// A head's key and value together.
    head_values: f64,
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
            head_values: key_width as f64 + value_width as f64,
        })
    }

    pub(crate) fn kv_cache_bytes(&self, context: u64) -> u64 {
        (2.0 * context as f64 * self.blocks * self.mean_kv_heads * self.head_values) as u64
    }

    /// For one token to attend to another.
    pub(crate) fn multiply_adds_per_pair(&self) -> f64 {
        self.blocks * self.heads * self.head_values
    }
}
