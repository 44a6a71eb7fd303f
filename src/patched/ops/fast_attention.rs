//! FLASH_ATTN_EXT with the fast kernels. Their results do not depend on how the work is cut, so all that is decided here
//! is speed.

use anyhow::Result;

use super::attention_call::{AttentionCall, Item, Items};
use super::ggml_thread::GgmlThread;
use crate::engine::ggml::Tensor;
use crate::engine::products::Thread;
use crate::kernels::attention::{Attention, Order, STRANDS, Strided};

/// As many as share one unpacking of the cache.
const QUERIES_PER_ITEM: usize = 128;
/// For one KV head. Below this, reading the cache is most of the work.
const FEW_QUERIES: usize = 32;
/// From here on, one token's strands repay a barrier.
const LONG_CACHE: usize = 512;

/// A head's part has its largest score and its sum of weights, and then its values.
fn floats_per_part(node: &Tensor) -> usize {
    2 + node.shape[0]
}

fn floats_of_parts(node: &Tensor) -> usize {
    STRANDS * node.shape[1] * floats_per_part(node)
}

fn is_better_by_strand(caller: &GgmlThread, node: &Tensor) -> bool {
    let has_room = 2 * floats_of_parts(node) * size_of::<f32>() <= caller.work_bytes;
    let has_one_token = node.is_matrix();
    has_one_token && has_room && caller.thread().count > 1 && node.operand(3).shape[0] >= LONG_CACHE
}

/// A strand takes whole rows of the cache, which memory gives faster than each row's few heads.
unsafe fn attend_by_strand(caller: &GgmlThread, lanes: u32, node: &Tensor) -> Result<()> {
    let thread = caller.thread();
    let heads = node.shape[1];
    let head_stride = floats_per_part(node) * size_of::<f32>();
    let parts = Strided { start: caller.work, stride: heads * head_stride, head_stride };
    let call = AttentionCall::new(caller, lanes, node, floats_of_parts(node));
    // SAFETY: the caller vouches for the node, and no two threads have the same strand and heads.
    let run =
        |order, heads| unsafe { call.run(&Attention { parts, ..call.problem(order, Item::of_one_token(heads))? }, 0) };

    // The fewest with which every thread gets as many items.
    let head_groups = (1..=thread.count).find(|groups| (groups * STRANDS).is_multiple_of(thread.count)).unwrap_or(1);
    for item in (thread.number..head_groups * STRANDS).step_by(thread.count) {
        let group = Thread { number: item / STRANDS, count: head_groups };
        run(Order::OneStrand(item % STRANDS), group.share_of(heads))?;
    }
    caller.barrier();
    run(Order::JoinStrands, thread.share_of(heads))
}

unsafe fn attend_by_query(caller: &GgmlThread, lanes: u32, node: &Tensor) -> Result<()> {
    let thread = caller.thread();
    let [_, heads, tokens, _] = node.shape;
    let group = heads / node.operand(1).shape[2];
    let items = Items {
        queries: node.operand(0),
        tokens: (QUERIES_PER_ITEM / group).max(1),
        heads: if tokens * group < FEW_QUERIES { heads.div_ceil(thread.count) } else { group },
    };
    let has_more_items = items.count() > thread.count;
    if has_more_items {
        caller.restart_chunks();
        caller.barrier();
    }
    let call = AttentionCall::new(caller, lanes, node, 0);
    let mut index = thread.number;
    while index < items.count() {
        // SAFETY: the caller vouches for the node, and each item is claimed once.
        unsafe { call.run(&call.problem(Order::InStrands, items.get(index))?, 0) }?;
        index = if has_more_items { caller.claim_chunk() } else { items.count() };
    }
    Ok(())
}

/// # Safety
/// The node's turn has come, and the kernel with so many lanes covers it.
pub(super) unsafe fn attend(caller: &GgmlThread, lanes: u32, node: &Tensor) -> Result<()> {
    // SAFETY: the caller vouches for that.
    unsafe {
        if is_better_by_strand(caller, node) {
            attend_by_strand(caller, lanes, node)
        } else {
            attend_by_query(caller, lanes, node)
        }
    }
}
