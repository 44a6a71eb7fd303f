//! Routers for prefetch, read from the model's files. The host's own may be on a device.

use crate::arena::Model;
use crate::cache::layout::Layer;
use crate::gguf::Gguf;
use crate::plugin::ggml::Host;
use crate::prefetch::{RouterWeights, Selection};
use crate::source::Scratch;

// llama.cpp's numbers for `expert_gating_func`.
const SIGMOID: u64 = 2;
const SQRT_SOFTPLUS: u64 = 4;

/// Empty unless the block has it, as floats.
fn floats(host: &Host, gguf: &Gguf, model: &Model, block: u32, name: &str) -> Vec<f32> {
    let name = format!("blk.{block}.{name}");
    let read = gguf.tensors.iter().find(|stored| stored.name == name).and_then(|stored| {
        let mut scratch = Scratch::default();
        let bytes = model.source.read_range(stored.file, stored.offset, stored.bytes as usize, &mut scratch).ok()?;
        host.to_floats(stored.kind, bytes)
    });
    read.unwrap_or_default()
}

/// `number` is the layer's in `model`. One whose router is missing or refused is simply not prefetched.
pub(super) fn set(host: &Host, gguf: &Gguf, model: &Model, number: u32, layer: &Layer) {
    let of_block = |name| floats(host, gguf, model, layer.block, name);
    let mut selection_bias = of_block("exp_probs_b.bias");
    let selection = match gguf.header.model_number("expert_gating_func") {
        Some(SIGMOID) => Selection::Sigmoid,
        Some(SQRT_SOFTPLUS) => Selection::SqrtSoftplus,
        None if !selection_bias.is_empty() => Selection::Sigmoid,
        _ => Selection::Logit,
    };
    // A softmax router is scored by its logits, and a bias that is meant for probabilities cannot be added to those.
    if selection == Selection::Logit {
        selection_bias.clear();
    }
    let mut input_gains = of_block("ffn_norm.weight");
    if input_gains.is_empty() {
        input_gains = of_block("post_attention_norm.weight");
    }
    let router = RouterWeights {
        weights: &of_block("ffn_gate_inp.weight"),
        bias: &of_block("ffn_gate_inp.bias"),
        selection,
        selection_bias: &selection_bias,
        input_gains: &input_gains,
    };
    let _ = model.set_router(number, &router);
}
