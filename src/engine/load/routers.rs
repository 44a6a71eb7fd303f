//! Routers for prefetch, read from the model's files, as the host's own may be on a device. They never touch the output.

use crate::arena::Model;
use crate::engine::ggml::Ggml;
use crate::gguf::Gguf;
use crate::prefetch::{RouterWeights, Selection};
use crate::source::Scratch;

// llama.cpp's numbers for `expert_gating_func`.
const SIGMOID: u64 = 2;
const SQRT_SOFTPLUS: u64 = 4;

/// Where neither the host nor the file names the function, a bias on probabilities is the mark of a sigmoid.
fn selection_for(gating: Option<u64>, has_selection_bias: bool) -> Selection {
    match gating {
        Some(SIGMOID) => Selection::Sigmoid,
        Some(SQRT_SOFTPLUS) => Selection::SqrtSoftplus,
        None if has_selection_bias => Selection::Sigmoid,
        _ => Selection::Logit,
    }
}

pub(super) struct RouterReader<'a> {
    pub ggml: &'a Ggml,
    pub gguf: &'a Gguf,
    pub model: &'a Model,
    pub gating: Option<u64>,
}

impl RouterReader<'_> {
    /// Empty unless the block has it.
    fn floats(&self, block: u32, name: &str) -> Vec<f32> {
        let name = format!("blk.{block}.{name}");
        let read = self.gguf.tensors.iter().find(|stored| stored.name == name).and_then(|stored| {
            let mut scratch = Scratch::default();
            let bytes = self.model.source.read_range(stored.file, stored.offset, stored.bytes as usize, &mut scratch);
            self.ggml.dequantise(stored.kind, bytes.ok()?)
        });
        read.unwrap_or_default()
    }

    /// A layer whose router is missing or refused is simply not prefetched.
    pub(super) fn set(&self, layer: u32, block: u32) {
        let mut selection_bias = self.floats(block, "exp_probs_b.bias");
        let selection = selection_for(self.gating, !selection_bias.is_empty());
        // A softmax router is scored by its logits, and a bias that is meant for probabilities cannot be added to those.
        if selection == Selection::Logit {
            selection_bias.clear();
        }
        let mut input_gains = self.floats(block, "ffn_norm.weight");
        if input_gains.is_empty() {
            input_gains = self.floats(block, "post_attention_norm.weight");
        }
        let router = RouterWeights {
            weights: &self.floats(block, "ffn_gate_inp.weight"),
            bias: &self.floats(block, "ffn_gate_inp.bias"),
            selection,
            selection_bias: &selection_bias,
            input_gains: &input_gains,
        };
        let _ = self.model.set_router(layer, &router);
    }
}
