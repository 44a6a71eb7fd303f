//! A model's bytes, from its headers alone.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use expert_arena::Layer;
use serde::Serialize;

use crate::gguf::header::{Tensor, Value};
use crate::gguf::{Gguf, block_in};
use crate::report::MIB;

/// The host leaves a lookup table on disk from this size on.
const LARGE_TABLE_BYTES: u64 = if cfg!(windows) { 4096 * MIB } else { 128 * MIB };

#[derive(Serialize)]
pub struct Sizes {
    pub architecture: String,
    pub moe_layers: u64,
    pub experts: u64,
    pub routed_per_token: u64,
    /// Kept in RAM, and read for every token apart from small lookup tables.
    pub dense_bytes: u64,
    /// Left on disk, and read by row.
    pub table_bytes: u64,
    pub expert_bytes: u64,
    pub dense_bytes_per_token: u64,
    pub expert_bytes_per_token: u64,
    pub weights_per_token: u64,
    /// Some shards' headers are missing, so the figures are scaled up from the rest.
    pub extrapolated: bool,
    #[serde(skip)]
    pub read_bytes: u64,
    #[serde(skip)]
    pub smallest_arena_bytes: u64,
    #[serde(skip)]
    pub types: Vec<TypeInUse>,
}

/// A storage type, with the rows of the tensor of which a token reads most.
pub struct TypeInUse {
    pub format: u32,
    pub width: u64,
    pub row_bytes: u64,
    /// Of the bytes that a token reads.
    pub share: f64,
}

fn types_in<'a>(matrices: impl Iterator<Item = &'a Tensor>, top_k: u64) -> Vec<TypeInUse> {
    let read = |tensor: &Tensor| match tensor.shape[..] {
        [_, _, experts] if tensor.name.contains("exps") => tensor.bytes / experts * top_k.clamp(1, experts),
        _ => tensor.bytes,
    };
    let mut found = BTreeMap::<u32, (f64, &Tensor)>::new();
    for tensor in matrices.filter(|tensor| tensor.shape.len() > 1 && tensor.bytes > 0) {
        let (bytes, most_read) = found.entry(tensor.kind).or_insert((0.0, tensor));
        *bytes += read(tensor) as f64;
        *most_read = std::cmp::max_by_key(*most_read, tensor, |tensor| read(tensor));
    }
    let total: f64 = found.values().map(|(bytes, _)| bytes).sum();
    let in_use = |(bytes, tensor): (f64, &Tensor)| TypeInUse {
        format: tensor.kind,
        width: tensor.shape[0],
        row_bytes: tensor.bytes / tensor.shape[1..].iter().product::<u64>(),
        share: bytes / total,
    };
    found.into_values().map(in_use).collect()
}

fn expert_bytes(layer: &Layer) -> u64 {
    layer.parts.iter().map(|part| part.bytes).sum()
}

impl Sizes {
    pub fn of(model: &Gguf) -> Result<Self> {
        let (layers, extrapolated) = (model.layers(), !model.unreadable.is_empty());
        ensure!(
            !(extrapolated && layers.is_empty()),
            "the shards that are here list no experts: download the first few MiB of the others too"
        );
        let listed = model.header.integer("split.tensors.count").filter(|_| extrapolated);
        let scale =
            |seen: u64| (seen as f64 * listed.map_or(1.0, |listed| listed as f64 / model.tensors.len() as f64)) as u64;
        let over_layers = |each: fn(&Layer) -> u64| layers.iter().map(each).sum::<u64>();
        let seen_experts = over_layers(|layer| u64::from(layer.experts) * expert_bytes(layer));
        let has_output = extrapolated || model.tensors.iter().any(|tensor| tensor.name == "output.weight");
        let (mut in_blocks, mut outside, mut small_tables, mut table_bytes) = (0, 0, 0, 0);
        let is_table = |tensor: &Tensor| {
            tensor.name == "per_layer_token_embd.weight" || (has_output && tensor.name == "token_embd.weight")
        };
        for tensor in &model.tensors {
            *match (is_table(tensor), block_in(&tensor.name)) {
                (true, _) if tensor.bytes >= LARGE_TABLE_BYTES => &mut table_bytes,
                (true, _) => &mut small_tables,
                (false, Some(_)) => &mut in_blocks,
                (false, None) => &mut outside,
            } += tensor.bytes;
        }
        let dense_bytes_per_token = outside + scale(in_blocks - seen_experts);
        let expert_bytes_per_token = scale(over_layers(|layer| u64::from(layer.top_k) * expert_bytes(layer)));
        let (weights, bytes) = model.tensors.iter().fold((0.0, 1.0), |(weights, bytes), tensor| {
            (weights + tensor.shape.iter().product::<u64>() as f64, bytes + tensor.bytes as f64)
        });
        let is_packed = model.tensors.iter().any(|tensor| tensor.stride.is_some());
        Ok(Self {
            architecture: model.architecture().to_owned(),
            moe_layers: scale(layers.len() as u64),
            experts: scale(over_layers(|layer| layer.experts.into())),
            routed_per_token: scale(over_layers(|layer| layer.top_k.into())),
            dense_bytes: dense_bytes_per_token + small_tables,
            table_bytes,
            expert_bytes: scale(seen_experts),
            dense_bytes_per_token,
            expert_bytes_per_token,
            weights_per_token: ((dense_bytes_per_token + expert_bytes_per_token) as f64 * weights / bytes) as u64,
            extrapolated,
            read_bytes: layers
                .first()
                .map_or(MIB, |layer| if is_packed { expert_bytes(layer) } else { layer.parts[0].bytes }),
            smallest_arena_bytes: layers
                .iter()
                .map(|layer| u64::from(layer.top_k) * expert_bytes(layer))
                .max()
                .unwrap_or(0),
            types: types_in(
                model.tensors.iter().filter(|tensor| !is_table(tensor)),
                layers.first().map_or(1, |layer| layer.top_k.into()),
            ),
        })
    }
}

/// As if every layer had full attention in 16 bits, which overstates it for models that have less.
pub fn kv_cache_bytes(model: &Gguf, context: u64) -> Option<u64> {
    let (blocks, heads) = (model.number("block_count")?, model.number("attention.head_count")?);
    let head = model.number("embedding_length")?.checked_div(heads)?;
    let widths = ["key", "value"].map(|part| model.number(&format!("attention.{part}_length")).unwrap_or(head) as f64);
    let kv_heads =
        model.header.get(&format!("{}.attention.head_count_kv", model.architecture())).and_then(Value::integers);
    let kv_heads = kv_heads.unwrap_or_else(|| vec![heads]);
    let mean = kv_heads.iter().map(|&heads| heads as f64).sum::<f64>() / kv_heads.len() as f64;
    Some((2.0 * context as f64 * blocks as f64 * mean * (widths[0] + widths[1])) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_counts_for_the_bytes_that_one_token_reads() {
        let (f32, q8_0, q4_k) = (0, 8, 12);
        let tensors = [
            ("blk.0.attn_norm.weight", vec![512], f32),
            ("blk.0.attn_k.weight", vec![32, 16], q8_0),
            ("blk.0.attn_q.weight", vec![64, 64], q8_0),
            ("blk.0.ffn_up_exps.weight", vec![256, 51, 100], q4_k),
        ]
        .map(|(name, shape, kind)| Tensor::new(name.to_owned(), shape, kind).unwrap());
        let found = types_in(tensors.iter(), 2);
        let found: Vec<_> = found.iter().map(|used| (used.format, used.width, used.row_bytes, used.share)).collect();
        assert_eq!(found, [(q8_0, 64, 68, 0.25), (q4_k, 256, 144, 0.75)]);
    }
}
