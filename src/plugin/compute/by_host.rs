//! A wave's products by the host's own op: a MUL_MAT_ID of one matrix for each expert.
//!
//! A host may choose its routine by how many uses an expert has, so they all stay in one node.

use std::ptr::copy_nonoverlapping;

use anyhow::Result;

use super::product::{Use, Wave};
use crate::plugin::ggml::{Cpu, MAX_NODES, Tensor, Thread};
use crate::tier::ram::ExpertLease;

/// Experts go together until they have this many uses, which bounds the copies of their rows.
const ENOUGH_USES: usize = 512;

/// The node that multiplies `operands`, which are weights, an input and ids. It keeps `model`'s op and settings.
pub(super) fn product_node(model: &Tensor, operands: &[Tensor; 3], result: *mut f32) -> Tensor {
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

/// How many of the wave's first experts go in one graph: one at least, and then those that need no wait.
fn group_size(wave: Wave) -> usize {
    let mut size = 1;
    let mut uses = wave.uses.of(wave.leases[0].expert()).len();
    for lease in wave.leases.iter().take(MAX_NODES / wave.outputs.len()).skip(1) {
        if uses >= ENOUGH_USES || !wave.has_been_read(lease) {
            break;
        }
        size += 1;
        uses += wave.uses.of(lease.expert()).len();
    }
    size
}

fn compute_group(cpu: &mut Cpu, wave: Wave, group: &[ExpertLease], buffers: &mut Buffers) -> Result<()> {
    let Buffers { uses, inputs, results, ids, operands, nodes } = buffers;
    let Wave { outputs, .. } = wave;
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
            let weights = output.weights.one_matrix_at(wave.weights(lease, output)?);
            operands.push([weights, input, Tensor::of_ids([1, count, 1], ids.as_ptr())]);
            nodes.push(product_node(output.node, &operands[nodes.len()], result.row(0, first_use)));
        }
        first_use += count;
    }

    let gather = |thread: Thread| {
        for index in thread.share_of(uses.len()) {
            let row = outputs[0].input.row(outputs[0].input_rank(uses[index]), uses[index].token);
            // SAFETY: both rows are that wide, and the copy's is this thread's alone.
            unsafe { copy_nonoverlapping(row, inputs.row(0, index), width) };
        }
        Ok(())
    };
    let scatter = |thread: Thread| {
        for index in thread.share_of(uses.len()) {
            for (output, result) in outputs.iter().zip(&results) {
                // SAFETY: as above.
                unsafe { copy_nonoverlapping(result.row(0, index), output.column(uses[index]), result.shape[0]) };
            }
        }
        Ok(())
    };
    // SAFETY: the group is small enough, its weights are leased, and the other operands are in the buffers.
    unsafe { cpu.run(&gather, nodes, &scatter) }
}

pub(super) fn compute(cpu: &mut Cpu, mut wave: Wave, buffers: &mut Buffers) -> Result<()> {
    while let Some(first) = wave.leases.first() {
        // Others may arrive during this wait.
        for output in wave.outputs {
            wave.weights(first, output)?;
        }
        let (group, rest) = wave.leases.split_at(group_size(wave));
        compute_group(cpu, wave, group, buffers)?;
        wave.leases = rest;
    }
    Ok(())
}
