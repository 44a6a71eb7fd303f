//! Finds the cached experts in a graph that has come from the network.

use anyhow::{Context, Result, ensure};

use crate::engine::ggml::{Object, Tensor};
use crate::engine::load::Claims;
use crate::ggml_type::GgmlType;
use crate::gguf::tensor;
use crate::patched::target::Target;
use crate::patched::{process, stand_ins};

fn is_laid_out_as(weights: &Tensor, stored: &tensor::Tensor) -> bool {
    let has_its_shape = (0..4).all(|index| weights.shape[index] as u64 == stored.dimension(index));
    let expert_bytes = stored.as_part().bytes;
    let strides = [stored.kind.block_bytes(), expert_bytes / stored.dimension(1), expert_bytes];
    let has_its_strides = (0..3).all(|index| weights.strides[index] as u64 == strides[index]);
    weights.name() == stored.name && weights.is(stored.kind) && has_its_shape && has_its_strides
}

/// ggml checks these as it builds a product, and a graph from the network has not been through that.
fn has_shapes_of_a_product(node: &Tensor) -> bool {
    let [Some(weights), Some(input), Some(ids), None] = [0, 1, 2, 3].map(|index| node.source(index)) else {
        return false;
    };
    if node.is_empty() {
        return true;
    }
    let [ranks, tokens, ..] = ids.shape;
    let are_types_usual = node.is_packed_floats() && input.has_rows_of_floats() && ids.is(GgmlType::I32);
    let does_input_fit = input.shape[0] == weights.shape[0] && input.shape[1] > 0 && input.shape[2] == tokens;
    let have_memory = [node, input, ids].iter().all(|tensor| !tensor.data.is_null());
    are_types_usual
        && ids.is_matrix()
        && does_input_fit
        && node.shape == [weights.shape[1], ranks, tokens, 1]
        && have_memory
}

/// Returns whether any node uses experts. Fails if one would read them past the cache, as their addresses hold nothing.
///
/// # Safety
/// The graph is the RPC server's, and is not being computed. It is freed before the target is.
pub(super) unsafe fn mark(graph: Object, target: &Target, claims: &Claims) -> Result<bool> {
    let ggml = process::ggml()?;
    let mut uses_experts = false;
    // SAFETY: the caller vouches for the graph.
    for index in 0..unsafe { ggml.api.ggml_graph_n_nodes(graph) } {
        // SAFETY: as above.
        let node = unsafe { ggml.api.ggml_graph_node(graph, index).as_ref() }.context("a node is missing")?;
        for place in 0..node.sources.len() {
            let Some(source) = node.source(place) else { continue };
            let address = source.owner().data.addr();
            let Some(stored) = claims.get(&address) else { continue };
            let is_whole = std::ptr::eq(source, source.owner()) && is_laid_out_as(source, stored);
            let is_product = place == 0 && ggml.op_of(node) == "MUL_MAT_ID" && has_shapes_of_a_product(node);
            ensure!(
                is_whole && is_product,
                "{:?} uses {} in a way that the cache cannot serve",
                node.name(),
                stored.name
            );
            // SAFETY: as above, and `source` is not used again.
            unsafe { target.mark(address, &mut *node.sources[place].cast_mut()) };
            uses_experts = true;
        }
    }
    // SAFETY: as above.
    unsafe { stand_ins::mark(graph) }?;
    Ok(uses_experts)
}
