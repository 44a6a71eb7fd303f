//! Which nodes we take: products of our tensors, and what lies between a layer's products, so that it is one split.

use std::sync::Once;

use super::buffer::is_ours;
use crate::engine::ggml::Tensor;
use crate::engine::load::is_experts;
use crate::gguf::experts;
use crate::plugin::ggml::Host;
use crate::plugin::{load, log};

/// Ops that architectures put between the products. The host computes them on the CPU without us, too.
const BETWEEN_PRODUCTS: [&str; 9] = ["GLU", "UNARY", "ADD_ID", "ADD", "MUL", "SCALE", "CLAMP", "SQR", "VIEW"];
const LONGEST_CHAIN: u32 = 5;

fn follows_gate_or_up(host: &Host, node: &Tensor, steps_left: u32) -> bool {
    let op = host.ggml.op_of(node);
    if op == "MUL_MAT_ID" {
        return node.source(0).is_some_and(|weights| is_ours(weights) && experts::feeds_another_part(weights.name()));
    }
    let mut operands = [0, 1].into_iter().filter_map(|index| node.source(index));
    steps_left > 0
        && BETWEEN_PRODUCTS.contains(&op)
        && operands.any(|operand| follows_gate_or_up(host, operand, steps_left - 1))
}

/// The loader asks with a tensor that has no data yet, and puts it in our buffer if we agree.
fn takes_weights(weights: &Tensor) -> bool {
    static WARNING: Once = Once::new();
    if !weights.data.is_null() {
        return true;
    }
    if !is_experts(weights) {
        return false;
    }
    let is_free = load::is_free();
    if !is_free {
        WARNING.call_once(|| log::warn("one model is cached at a time, so this one's experts are loaded whole"));
    }
    is_free
}

pub(super) fn is_supported(host: &Host, node: &Tensor) -> bool {
    match host.ggml.op_of(node) {
        "NONE" => is_ours(node),
        "MUL_MAT_ID" => node.source(0).is_some_and(|weights| is_ours(weights) && takes_weights(weights)),
        _ => follows_gate_or_up(host, node, LONGEST_CHAIN),
    }
}
