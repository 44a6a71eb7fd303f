//! FLASH_ATTN_EXT with the host's bits, once ggml has chosen its way. Both calls return false to leave the node to ggml.

use std::ops::Range;

use anyhow::{Context, Result};

use super::attention_call::{AttentionCall, Item, Items};
use super::ggml_thread::GgmlThread;
use crate::engine::ggml::{Quantise, Tensor};
use crate::engine::settings::KernelChoice;
use crate::ggml_type::GgmlType;
use crate::kernels::attention::{Attention, Order, Strided, TILE};
use crate::patched::marks::{Mark, steps_kernel};
use crate::patched::process;

const ITEMS_PER_THREAD: usize = 4;

fn lanes_for(caller: &GgmlThread, node: &Tensor) -> Option<u32> {
    let Some(Mark::Attention(mark)) = Mark::on(node) else { return None };
    let is_in_use = mark.is_trial || steps_kernel() != KernelChoice::Baseline;
    (is_in_use && !mark.is_fast && !caller.is_reference).then_some(mark.lanes)
}

/// By position, a token's queries are first converted to what the keys are multiplied by, at the start of the scratch.
struct ByPosition<'a> {
    call: AttentionCall<'a>,
    /// With the bytes of a converted row. `None` if they stay floats.
    conversion: Option<(Quantise, usize)>,
    converted_floats: usize,
}

impl<'a> ByPosition<'a> {
    /// `None` if the scratch is too small.
    unsafe fn new(call: AttentionCall<'a>, node: &Tensor) -> Result<Option<Self>> {
        let ggml = process::ggml()?;
        let keys = node.operand(1);
        let kind = ggml.cpu_traits(keys.kind).and_then(|traits| GgmlType::from_number(traits.input_type));
        let kind = kind.context("the host cannot multiply by the keys")?;
        let quantise =
            ggml.cpu_traits(kind.number()).and_then(|traits| traits.quantise).filter(|_| kind != GgmlType::F32);
        let conversion = quantise.map(|quantise| (quantise, kind.bytes_of(keys.shape[0])));
        let heads = node.operand(0).shape[2];
        let converted_floats = conversion.map_or(0, |(_, row_bytes)| (row_bytes * heads).div_ceil(size_of::<f32>()));
        // SAFETY: the caller vouches for the node.
        let least = unsafe { call.problem(Order::ByPosition, Item::of_one_token(0..heads)) }?.least_scratch();
        Ok((converted_floats + least <= call.scratch_floats).then_some(Self { call, conversion, converted_floats }))
    }

    /// The problem has one token.
    unsafe fn run(&self, mut problem: Attention) -> Result<()> {
        if let Some((quantise, row_bytes)) = self.conversion {
            let converted = self.call.scratch.cast::<u8>();
            for head in problem.heads.clone() {
                let floats = problem.queries.row(problem.tokens.start, head).cast();
                // SAFETY: the scratch has room for a row for each head.
                unsafe { quantise(floats, converted.add(head * row_bytes), problem.keys.width as i64) };
            }
            problem.queries = Strided { start: converted, stride: 0, head_stride: row_bytes };
        }
        // SAFETY: the caller vouches for the problem.
        unsafe { self.call.run(&problem, self.converted_floats) }
    }
}

/// One token's heads, over this thread's stretch of the cache. ggml then joins the threads' parts.
///
/// # Safety
/// The node's turn has come, and `parts` is this thread's place among ggml's.
pub(crate) unsafe fn attend_to_stretch(
    caller: &GgmlThread,
    node: &Tensor,
    positions: Range<usize>,
    parts: *mut f32,
    floats_per_head: usize,
) -> Result<bool> {
    let Some(lanes) = lanes_for(caller, node) else { return Ok(false) };
    // The parts end what ggml keeps in the work buffer, and the first thread's come first.
    let thread = caller.thread();
    let heads = node.operand(0).shape[2];
    let own_start = (parts.addr() - caller.work.addr()) / size_of::<f32>();
    let taken = own_start - thread.number * (floats_per_head / thread.count) + heads * floats_per_head;
    // SAFETY: the caller vouches for the node and the parts.
    unsafe {
        let Some(by_position) = ByPosition::new(AttentionCall::new(caller, lanes, node, taken), node)? else {
            return Ok(false);
        };
        let mut problem = by_position.call.problem(Order::ByPositionInParts, Item::of_one_token(0..heads))?;
        problem.outputs.start = parts.cast();
        problem.outputs.head_stride = floats_per_head * size_of::<f32>();
        if positions.start > 0 {
            problem.sinks = &[];
        }
        problem.positions = positions;
        by_position.run(problem).map(|()| true)
    }
}

/// ggml has restarted the chunks.
fn for_each_claimed(caller: &GgmlThread, items: &Items, work: impl Fn(Item) -> Result<()>) -> Result<bool> {
    let mut index = caller.thread().number;
    while index < items.count() {
        work(items.get(index))?;
        index = caller.claim_chunk();
    }
    Ok(true)
}

/// The whole op.
///
/// # Safety
/// The node's turn has come.
pub(crate) unsafe fn attend(caller: &GgmlThread, node: &Tensor, is_tiled: bool) -> Result<bool> {
    let Some(lanes) = lanes_for(caller, node) else { return Ok(false) };
    let call = AttentionCall::new(caller, lanes, node, 0);
    let queries = node.operand(0);
    if is_tiled {
        let items = Items { queries, tokens: TILE, heads: 1 };
        // SAFETY: the caller vouches for the node, and each item is claimed once.
        return for_each_claimed(caller, &items, |item| unsafe { call.run(&call.problem(Order::ByTile, item)?, 0) });
    }
    // A token's heads stay together unless that would leave threads idle.
    let [_, tokens, heads, sequences] = queries.shape;
    let threads = caller.thread().count;
    let has_enough_tokens = tokens * sequences >= ITEMS_PER_THREAD * threads;
    let items = Items { queries, tokens: 1, heads: if has_enough_tokens { heads } else { heads.div_ceil(threads) } };
    // SAFETY: as above.
    unsafe {
        let Some(by_position) = ByPosition::new(call, node)? else { return Ok(false) };
        for_each_claimed(caller, &items, |item| by_position.run(by_position.call.problem(Order::ByPosition, item)?))
    }
}
