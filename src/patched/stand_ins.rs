//! Finds the nodes of a graph that one of our kernels can compute. Marks mean nothing to back ends other than the CPU's.

use std::collections::BTreeMap;

use anyhow::Result;
use parking_lot::Mutex;

use super::marks::{AttentionMark, Mark};
use super::process;
use crate::engine::ggml::{Ggml, Object, Tensor};
use crate::engine::kernel_choice::{AttentionKind, Chooser, ProductKind, Weights};
use crate::ggml_type::GgmlType;

/// Graphs point at these, and nothing tells when a graph has gone. There is one for each kind of node.
static PRODUCT_MARKS: Mutex<BTreeMap<ProductKind, &Mark>> = Mutex::new(BTreeMap::new());
static ATTENTION_MARKS: Mutex<BTreeMap<AttentionKind, Option<&Mark>>> = Mutex::new(BTreeMap::new());
/// By their lanes, and whether they are fast.
static TRIAL_MARKS: Mutex<BTreeMap<(u32, bool), &Mark>> = Mutex::new(BTreeMap::new());

fn lasting(mark: Mark) -> &'static Mark {
    Box::leak(Box::new(mark))
}

/// `None` until it has been given memory. Repacked weights are not plainly in RAM, nor is a device's memory.
fn is_plainly_in_ram(ggml: &Ggml, tensor: &Tensor) -> Option<bool> {
    let buffer = tensor.owner().buffer;
    // SAFETY: a tensor's buffer outlives it.
    (!buffer.is_null()).then(|| unsafe { ggml.api.ggml_backend_buffer_is_host(buffer) })
}

/// ggml then computes a transform of each row instead.
fn is_hinted(product: &Tensor) -> bool {
    product.op_parameters[1] != 0
}

fn dense_product(chooser: &Chooser, node: &Tensor) -> Option<&'static Mark> {
    let [weights, input] = [0, 1].map(|index| node.operand(index));
    let kind = GgmlType::from_number(weights.kind)?;
    let are_weights = chooser.ggml.op_of(weights) == "NONE" && is_plainly_in_ram(chooser.ggml, weights) == Some(true);
    // Only these have been held to ggml's bits.
    let is_plain = kind.block_values() > 1 && weights.is_matrix() && input.is_matrix();
    let is_covered = is_plain || chooser.settings.is_fast();
    if is_hinted(node) || !are_weights || !input.has_rows_of_floats() || !is_covered {
        return None;
    }
    let product = ProductKind { weights: Weights::Dense, kind, width: weights.shape[0] };
    Some(
        PRODUCT_MARKS
            .lock()
            .entry(product)
            .or_insert_with(|| lasting(Mark::DenseProduct(chooser.methods_for(product)))),
    )
}

fn choose_attention(chooser: &Chooser, kind: AttentionKind) -> Option<&'static Mark> {
    let is_fast = chooser.settings.is_fast();
    let mark_with = |lanes, is_trial| lasting(Mark::Attention(AttentionMark { lanes, is_fast, is_trial }));
    let mark_for_trial = |node: &mut Tensor, lanes| {
        let mark = *TRIAL_MARKS.lock().entry((lanes, is_fast)).or_insert_with(|| mark_with(lanes, true));
        // SAFETY: the mark lasts.
        unsafe { mark.put_on(node) }
    };
    let lanes = chooser.lanes_for(kind, &mark_for_trial)?;
    Some(mark_with(lanes, false))
}

/// With no ALiBi, and one mask for all heads.
fn attention(chooser: &Chooser, node: &Tensor) -> Option<&'static Mark> {
    let [queries, keys, values] = [0, 1, 2].map(|index| node.operand(index));
    let has_plain_mask = node.source(3).is_some_and(|mask| mask.is(GgmlType::F16) && mask.shape[2] == 1);
    let has_alibi = node.float_parameter(1) > 0.0;
    let is_view = !std::ptr::eq(keys, keys.owner());
    let is_on_device = is_view && is_plainly_in_ram(chooser.ggml, keys) == Some(false);
    let has_one_layout = queries.is(GgmlType::F32) && keys.shape[2] == values.shape[2];
    if !has_plain_mask || has_alibi || is_on_device || !has_one_layout {
        return None;
    }
    let kind = AttentionKind {
        key_type: GgmlType::from_number(keys.kind)?,
        value_type: GgmlType::from_number(values.kind)?,
        key_width: keys.shape[0],
        value_width: values.shape[0],
        has_softcap: node.float_parameter(2) != 0.0,
        has_sinks: node.source(4).is_some(),
    };
    *ATTENTION_MARKS.lock().entry(kind).or_insert_with(|| choose_attention(chooser, kind))
}

/// One weight for each of a token's rows. The op itself looks at the nodes that follow. Single products and sums round
/// one way on any CPU, so there is nothing to check.
fn weighing_of_experts(node: &Tensor) -> Option<&'static Mark> {
    let [outputs, weights] = [0, 1].map(|index| node.operand(index));
    let [_, ranks, tokens, _] = outputs.shape;
    let are_packed = outputs.is_packed_floats() && weights.is_packed_floats();
    let is_by_row = weights.shape == [1, ranks, tokens, 1];
    (are_packed && is_by_row && ranks > 1 && !node.is_empty()).then_some(&Mark::SumOfExperts)
}

/// ggml's own products and attention round by the size of the batch, or by the number of threads.
fn breach_of_fasts_promise(op: &str, node: &Tensor) -> Option<String> {
    if op == "MUL_MAT" && !is_hinted(node) {
        return Some(format!("it does not cover the product {} (see -fa, or else the architecture)", node.name()));
    }
    if op != "FLASH_ATTN_EXT" {
        return None;
    }
    let type_of = |index| GgmlType::from_number(node.operand(index).kind).map(GgmlType::ggml_name).unwrap_or_default();
    let [keys, values] = [1, 2].map(type_of);
    let width = node.operand(1).shape[0];
    Some(format!("it does not cover attention to {keys} keys, {width} wide, and {values} values (see -ctk and -ctv)"))
}

/// It checks each kind of node the first time that it meets one.
///
/// # Safety
/// It is one of the host's graphs, and is not being computed.
pub(crate) unsafe fn mark(graph: Object) -> Result<()> {
    process::with_chooser(|chooser| {
        let api = &chooser.ggml.api;
        // SAFETY: the caller vouches for the graph.
        for index in 0..unsafe { api.ggml_graph_n_nodes(graph) } {
            // SAFETY: as above.
            let node = unsafe { &mut *api.ggml_graph_node(graph, index) };
            let op = chooser.ggml.op_of(node);
            let found = match op {
                "MUL_MAT" => dense_product(chooser, node),
                "FLASH_ATTN_EXT" => attention(chooser, node),
                "MUL" => weighing_of_experts(node),
                _ => None,
            };
            if let Some(mark) = found {
                // SAFETY: the mark lasts.
                unsafe { mark.put_on(node) };
            } else if chooser.settings.is_fast()
                && let Some(reason) = breach_of_fasts_promise(op, node)
            {
                process::note_that_fast_may_vary(&reason);
            }
        }
        Ok(())
    })
}
