//! A wave's products by the host's own op: a MUL_MAT_ID of one matrix for each expert.
//!
//! A host may choose its routine by how many uses an expert has, so they all stay in one node.

use std::ptr::copy_nonoverlapping;

use anyhow::{Context, Result};

use crate::engine::experts::{Output, Stream, Use, Wave};
use crate::engine::ggml::Tensor;
use crate::engine::products::Thread;
use crate::plugin::ggml::{Cpu, MAX_NODES};
use crate::tier::ram::ExpertLease;

/// Experts go together until they have this many uses, which bounds the copies of their rows.
const ENOUGH_USES: usize = 512;

/// The node that multiplies `operands`, which are weights, an input and ids. It keeps `model`'s op and settings.
fn product_node(model: &Tensor, operands: &[Tensor; 3], result: *mut f32) -> Tensor {
    let [weights, input, _] = operands;
    let mut node = Tensor::of_floats([weights.shape[1], 1, input.shape[2]], result);
    node.op = model.op;
    node.op_parameters = model.op_parameters;
    node.flags = model.flags;
    node.sources[..3].copy_from_slice(&operands.each_ref().map(std::ptr::from_ref));
    node
}

#[derive(Default)]
pub(super) struct Buffers {
    uses: Vec<Use>,
    inputs: Vec<f32>,
    results: [Vec<f32>; 2],
    /// Every use goes to expert 0 of its node.
    ids: Vec<i32>,
    operands: Vec<[Tensor; 3]>,
    nodes: Vec<Tensor>,
}

/// A row for each of `rows` uses.
fn rows_in(memory: &mut Vec<f32>, width: usize, rows: usize) -> Tensor {
    memory.resize(memory.len().max(width * rows), 0.0);
    Tensor::of_floats([width, 1, rows], memory.as_mut_ptr())
}

/// The experts of a wave that have yet to be computed.
#[derive(Clone, Copy)]
struct Rest<'a> {
    stream: &'a Stream,
    wave: &'a Wave,
    outputs: &'a [Output<'a>],
    leases: &'a [ExpertLease],
}

/// How many of the first go in one graph: one at least, and then those that need no wait.
fn group_size(Rest { stream, wave, outputs, leases }: Rest) -> usize {
    let mut size = 1;
    let mut uses = wave.uses.of(leases[0].expert()).len();
    for lease in leases.iter().take(MAX_NODES / outputs.len()).skip(1) {
        if uses >= ENOUGH_USES || !outputs.iter().all(|output| stream.has_been_read(lease, output.part)) {
            break;
        }
        size += 1;
        uses += wave.uses.of(lease.expert()).len();
    }
    size
}

fn compute_group(
    cpu: &mut Cpu,
    Rest { stream, wave, outputs, leases: group }: Rest,
    buffers: &mut Buffers,
) -> Result<()> {
    let Buffers { uses, inputs, results, ids, operands, nodes } = buffers;
    uses.clear();
    uses.extend(group.iter().flat_map(|lease| wave.uses.of(lease.expert())));
    ids.resize(ids.len().max(uses.len()), 0);
    let width = outputs[0].input.shape[0];
    let inputs = rows_in(inputs, width, uses.len());
    let [first_results, last_results] = results;
    let result_width = |index: usize| outputs.get(index).map_or(0, |output| output.node.shape[0]);
    let results =
        [rows_in(first_results, result_width(0), uses.len()), rows_in(last_results, result_width(1), uses.len())];

    // Nodes point into this list, so it must not move.
    operands.clear();
    operands.reserve(MAX_NODES);
    nodes.clear();
    let mut first_use = 0;
    for lease in group {
        let count = wave.uses.of(lease.expert()).len();
        let input = Tensor::of_floats([width, 1, count], inputs.row(0, first_use));
        for (output, result) in outputs.iter().zip(&results) {
            let weights =
                output.weights.one_matrix_at(stream.wait(lease, output.part).context("an expert was not read")?);
            operands.push([weights, input, Tensor::of_ids([1, count, 1], ids.as_ptr())]);
            nodes.push(product_node(output.node, &operands[nodes.len()], result.row(0, first_use)));
        }
        first_use += count;
    }

    let gather = |thread: Thread| {
        for index in thread.share_of(uses.len()) {
            let row = outputs[0].input.nth_row(outputs[0].input_row(uses[index]));
            // SAFETY: both rows are that wide, and the copy's is this thread's alone.
            unsafe { copy_nonoverlapping(row, inputs.row(0, index), width) };
        }
    };
    let scatter = |thread: Thread| {
        for index in thread.share_of(uses.len()) {
            for (output, result) in outputs.iter().zip(&results) {
                // SAFETY: as above.
                unsafe { copy_nonoverlapping(result.row(0, index), output.column(uses[index]), result.shape[0]) };
            }
        }
    };
    // SAFETY: the group is small enough, its weights are leased, and the other operands are in the buffers.
    unsafe { cpu.run(&gather, nodes, &scatter) }
}

pub(super) fn compute(cpu: &mut Cpu, stream: &Stream, outputs: &[Output], buffers: &mut Buffers) -> Result<()> {
    let wave = stream.wave();
    let mut rest = Rest { stream, wave: &wave, outputs, leases: &wave.leases };
    while let Some(first) = rest.leases.first() {
        // Others may arrive during this wait.
        for output in outputs {
            stream.wait(first, output.part);
        }
        let (group, later) = rest.leases.split_at(group_size(rest));
        compute_group(cpu, Rest { leases: group, ..rest }, buffers)?;
        rest.leases = later;
    }
    Ok(())
}
