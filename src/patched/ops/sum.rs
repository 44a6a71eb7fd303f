//! The product of experts' outputs with their weights, and the additions after it, as one op.

use std::ffi::{c_int, c_void};
use std::ptr::eq;

use super::ggml_thread::GgmlThread;
use crate::engine::ggml::{Ggml, Tensor};
use crate::kernels;

type UseCountFn = unsafe extern "C" fn(graph: *const c_void, node: c_int) -> c_int;

/// A graph's nodes, from the one whose turn has come. A reference to one is only ever the host's.
#[repr(C)]
pub(crate) struct Upcoming {
    graph: *const c_void,
    first: c_int,
    count: c_int,
    nodes: *const *const Tensor,
    use_count: UseCountFn,
}

impl Upcoming {
    pub(super) fn nodes(&self) -> &[&Tensor] {
        // SAFETY: the graph has that many more nodes, and none is null.
        unsafe { std::slice::from_raw_parts(self.nodes.cast(), self.count as usize) }
    }

    /// Whether nothing reads that node but so many others.
    fn is_used_only(&self, index: usize, uses: usize) -> bool {
        let is_output = self.nodes()[index].is_output();
        // SAFETY: the graph has that node.
        !is_output && unsafe { (self.use_count)(self.graph, self.first + index as c_int) } as usize == uses
    }
}

fn is_view_of_rank(ggml: &Ggml, view: &Tensor, weighted: &Tensor, rank: usize) -> bool {
    let has_its_shape = view.shape == [weighted.shape[0], weighted.shape[2], 1, 1];
    let has_its_place = view.view_offset == rank * weighted.strides[1] && view.strides[1] == weighted.strides[2];
    ggml.op_of(view) == "VIEW" && eq(view.sources[0], weighted) && has_its_shape && has_its_place
}

/// llama.cpp follows the product with a view of each rank, and then adds those from first to last.
fn sum_after<'a>(ggml: &Ggml, upcoming: &'a Upcoming) -> Option<&'a Tensor> {
    let nodes = upcoming.nodes();
    let weighted = nodes[0];
    let ranks = weighted.shape[1];
    if nodes.len() < 2 * ranks || !upcoming.is_used_only(0, ranks) {
        return None;
    }
    let views = &nodes[1..=ranks];
    for (rank, view) in views.iter().enumerate() {
        if !is_view_of_rank(ggml, view, weighted, rank) || !upcoming.is_used_only(1 + rank, 1) {
            return None;
        }
    }
    let mut sum = views[0];
    for rank in 1..ranks {
        let next = nodes[ranks + rank];
        let adds_it = ggml.op_of(next) == "ADD" && eq(next.sources[0], sum) && eq(next.sources[1], views[rank]);
        let is_last = rank + 1 == ranks;
        if !adds_it || !(is_last || upcoming.is_used_only(ranks + rank, 1)) {
            return None;
        }
        sum = next;
    }
    Some(sum)
}

/// Of floats with no gaps.
fn bytes_of(tensor: &Tensor) -> usize {
    tensor.shape[0] * tensor.row_count() * size_of::<f32>()
}

fn overlap(one: &Tensor, other: &Tensor) -> bool {
    one.data.addr() < other.data.addr() + bytes_of(other) && other.data.addr() < one.data.addr() + bytes_of(one)
}

/// Returns how many nodes after the first it has computed, which is none if they are not such additions.
///
/// # Safety
/// The first node's turn has come, and it multiplies packed rows by a weight each.
pub(super) unsafe fn compute(caller: &GgmlThread, ggml: &Ggml, upcoming: &Upcoming) -> usize {
    let weighted = upcoming.nodes()[0];
    let [outputs, weights] = [0, 1].map(|index| weighted.operand(index));
    let Some(sum) = sum_after(ggml, upcoming) else { return 0 };
    // The allocator may have given the sum the memory of operands that ggml would be done with by then.
    if overlap(sum, outputs) || bytes_of(weights) > caller.work_bytes {
        return 0;
    }
    let [width, ranks, tokens, _] = weighted.shape;
    let tokens = caller.thread().share_of(tokens);
    let mut all_weights = weights.data.cast::<f32>();
    // SAFETY: the tensors have these shapes, the work buffer has room, and each thread keeps to its own tokens.
    unsafe {
        if overlap(sum, weights) {
            let kept = caller.work.cast::<f32>();
            kept.add(tokens.start * ranks)
                .copy_from_nonoverlapping(all_weights.add(tokens.start * ranks), tokens.len() * ranks);
            all_weights = kept;
            caller.barrier();
        }
        for token in tokens {
            kernels::sum_experts(
                std::slice::from_raw_parts(outputs.row(0, token), ranks * width),
                std::slice::from_raw_parts(all_weights.add(token * ranks), ranks),
                std::slice::from_raw_parts_mut(sum.row(token, 0), width),
            );
        }
    }
    2 * ranks - 1
}
