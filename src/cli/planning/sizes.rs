//! A model's bytes, from its headers alone.

use anyhow::{Result, ensure};
use expert_arena::Layer;
use expert_arena::internal::sizing::ArenaLimits;
use serde::Serialize;

use super::types::{TypeInUse, types_in};
use crate::report::MIB;
use expert_arena::internal::gguf::Gguf;
use expert_arena::internal::gguf::experts::{is_experts, is_loaded};
use expert_arena::internal::gguf::tables;
use expert_arena::internal::gguf::tensor::Tensor;

#[derive(Serialize)]
pub(crate) struct Sizes {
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
    /// The part of `dense_bytes_per_token` that is in the layers.
    #[serde(skip)]
    pub block_bytes_per_token: u64,
    /// The size of one of the cache's reads.
    #[serde(skip)]
    pub read_bytes: u64,
    #[serde(skip)]
    pub arena: ArenaLimits,
    #[serde(skip)]
    pub types: Vec<TypeInUse>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum TensorClass {
    NotLoaded,
    Experts,
    LargeTable,
    SmallTable,
    DenseInBlock,
    DenseElsewhere,
}

struct Classifier<'a> {
    model: &'a Gguf,
    has_output: bool,
}

impl Classifier<'_> {
    fn class_of(&self, tensor: &Tensor) -> TensorClass {
        let uses_cache = !self.model.layers.is_empty();
        let is_table = tables::is_read_by_row(&tensor.name, self.has_output);
        match tensor.block() {
            Some(block) if !is_loaded(&self.model.header, block) => TensorClass::NotLoaded,
            Some(_) if uses_cache && is_experts(tensor) => TensorClass::Experts,
            Some(_) => TensorClass::DenseInBlock,
            None if is_table && uses_cache && tables::stays_on_disk(tensor.bytes) => TensorClass::LargeTable,
            None if is_table => TensorClass::SmallTable,
            None => TensorClass::DenseElsewhere,
        }
    }

    fn bytes_in(&self, class: TensorClass) -> u64 {
        self.model.tensors.iter().filter(|tensor| self.class_of(tensor) == class).map(|tensor| tensor.bytes).sum()
    }

    fn is_multiplied(&self, tensor: &Tensor) -> bool {
        matches!(self.class_of(tensor), TensorClass::Experts | TensorClass::DenseInBlock | TensorClass::DenseElsewhere)
    }
}

fn expert_bytes(layer: &Layer) -> u64 {
    layer.parts.iter().map(|part| part.bytes).sum()
}

fn read_bytes(model: &Gguf) -> u64 {
    match model.layers.first() {
        Some(layer) if model.is_expert_major() => expert_bytes(layer),
        Some(layer) => layer.parts[0].bytes,
        None => MIB,
    }
}

fn weights_per_byte(model: &Gguf) -> f64 {
    let weights: f64 = model.tensors.iter().map(|tensor| tensor.values() as f64).sum();
    let bytes: u64 = model.tensors.iter().map(|tensor| tensor.bytes).sum();
    weights / (bytes + 1) as f64
}

/// The whole model's tensors, as a multiple of those whose headers are here.
fn scale_to_whole(model: &Gguf) -> f64 {
    match model.header.integer("split.tensors.count") {
        Some(listed) if !model.unreadable.is_empty() => listed as f64 / model.tensors.len() as f64,
        _ => 1.0,
    }
}

impl Sizes {
    pub(crate) fn of(model: &Gguf) -> Result<Self> {
        let layers = &model.layers;
        let extrapolated = !model.unreadable.is_empty();
        ensure!(
            !(extrapolated && layers.is_empty()),
            "the shards that are here list no experts: download the first few MiB of the others too"
        );
        let factor = scale_to_whole(model);
        let scale = |seen: u64| (seen as f64 * factor) as u64;
        let over_layers = |each: fn(&Layer) -> u64| scale(layers.iter().map(each).sum());
        let has_output = extrapolated || model.tensors.iter().any(|tensor| tensor.name == "output.weight");
        let classes = Classifier { model, has_output };

        let block_bytes_per_token = scale(classes.bytes_in(TensorClass::DenseInBlock));
        let dense_bytes_per_token = classes.bytes_in(TensorClass::DenseElsewhere) + block_bytes_per_token;
        let expert_bytes_per_token = over_layers(|layer| u64::from(layer.top_k) * expert_bytes(layer));
        let bytes_per_token = dense_bytes_per_token + expert_bytes_per_token;
        let top_k = layers.first().map_or(1, |layer| layer.top_k.into());
        Ok(Self {
            architecture: model.header.architecture().to_owned(),
            moe_layers: scale(layers.len() as u64),
            experts: over_layers(|layer| layer.experts.into()),
            routed_per_token: over_layers(|layer| layer.top_k.into()),
            dense_bytes: dense_bytes_per_token + classes.bytes_in(TensorClass::SmallTable),
            table_bytes: classes.bytes_in(TensorClass::LargeTable),
            expert_bytes: scale(classes.bytes_in(TensorClass::Experts)),
            dense_bytes_per_token,
            expert_bytes_per_token,
            weights_per_token: (bytes_per_token as f64 * weights_per_byte(model)) as u64,
            extrapolated,
            block_bytes_per_token,
            read_bytes: read_bytes(model),
            arena: ArenaLimits { full: scale(model.arena.full), ..model.arena },
            types: types_in(model.tensors.iter().filter(|tensor| classes.is_multiplied(tensor)), top_k),
        })
    }
}
