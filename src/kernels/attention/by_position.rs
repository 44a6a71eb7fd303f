//! The host walks the cache once for each head, and updates that head's softmax at every position. We keep each head's
//! steps as they are, but walk the cache once, a block of positions at a time, for all the heads.
//!
//! Every function here needs the CPU to have its set, and the attention's pointers to cover its shape.
#![allow(clippy::needless_range_loop, reason = "loops of constant length are what the compiler unrolls into registers")]

use std::arch::x86_64::_mm256_cvtss_f32;
use std::ops::Range;

use super::cache_rows::{dot_q8_0, prefetch, unpack};
use super::lanes::{Lanes, MOST_LANES};
use super::problem::{Attention, BLOCK, CacheFormat, HIDDEN, Softmax, Step, aligned};
use crate::kernels::isa::splat_half;

/// The host's dot product has this many running sums, of a register each.
const SUMS: usize = 4;
const MOST_HEADS: usize = 128;

/// The next positions that a token can see.
#[derive(Default)]
struct Block {
    cells: [usize; BLOCK],
    biases: [f32; BLOCK],
    count: usize,
}

impl Block {
    #[inline(always)]
    unsafe fn take(attention: &Attention, token: usize, positions: &mut Range<usize>) -> Self {
        let mask = attention.mask.row(token, 0).cast::<u16>();
        let mut block = Self::default();
        while block.count < BLOCK
            && let Some(position) = positions.next()
        {
            // SAFETY: see the module's note.
            unsafe {
                if mask.add(position).read() != HIDDEN
                    && let Some(cell) = attention.cell(position)
                {
                    block.cells[block.count] = cell;
                    block.biases[block.count] = _mm256_cvtss_f32(splat_half(mask.add(position).cast()));
                    block.count += 1;
                }
            }
        }
        block
    }

    fn cells(&self) -> &[usize] {
        &self.cells[..self.count]
    }
}

/// What a block's scores do to a head's sums.
struct Weights {
    weights: [f32; BLOCK],
    /// Where a position's bit is set, the sums are first multiplied by its factor.
    rescales: u32,
    factors: [f32; BLOCK],
}

/// Some heads of one token, on their way through the cache.
struct Walk<'a> {
    attention: &'a Attention<'a>,
    token: usize,
    softmaxes: [Softmax; MOST_HEADS],
    /// By head.
    sums: &'a mut [f32],
    /// By position in the block, for one KV head.
    keys: &'a mut [f32],
    values: &'a mut [f32],
}

#[inline(always)]
pub(super) unsafe fn attend<L: Lanes>(attention: &Attention, scratch: &mut [f32]) {
    let key_width = attention.keys.width;
    let value_width = attention.values.width;
    let (keys, scratch) = aligned(scratch).split_at_mut(BLOCK * key_width);
    let (values, sums) = scratch.split_at_mut(BLOCK * value_width);
    // A short block leaves old rows behind it, which must be numbers that are quick to multiply.
    keys.fill(0.0);
    let heads_at_once = MOST_HEADS.min(sums.len() / value_width);
    for token in attention.tokens.clone() {
        for first in attention.heads.clone().step_by(heads_at_once) {
            let mut some_heads = attention.clone();
            some_heads.heads = first..attention.heads.end.min(first + heads_at_once);
            let softmaxes = [Softmax::EMPTY; MOST_HEADS];
            let mut walk = Walk { attention: &some_heads, token, softmaxes, sums, keys, values };
            // SAFETY: see the module's note.
            unsafe { walk.run::<L>() };
        }
    }
}

impl Walk<'_> {
    #[inline(always)]
    unsafe fn run<L: Lanes>(&mut self) {
        let attention = self.attention;
        self.sums[..attention.heads.len() * attention.values.width].fill(0.0);
        // SAFETY: see the module's note.
        unsafe {
            let mut positions = attention.positions.clone();
            let mut block = Block::take(attention, self.token, &mut positions);
            while block.count > 0 {
                let next = Block::take(attention, self.token, &mut positions);
                for kv_head in attention.kv_heads() {
                    for &cell in next.cells() {
                        prefetch(attention.keys, cell, kv_head);
                        prefetch(attention.values, cell, kv_head);
                    }
                    self.unpack_block::<L>(&block, kv_head);
                    for head in attention.heads_of(kv_head) {
                        self.take_in::<L>(&block, kv_head, head);
                    }
                }
                block = next;
            }
            for (index, sums) in self.sums.chunks_exact(attention.values.width).take(attention.heads.len()).enumerate() {
                attention.finish(self.token, attention.heads.start + index, self.softmaxes[index], sums.iter().copied());
            }
        }
    }

    #[inline(always)]
    unsafe fn unpack_block<L: Lanes>(&mut self, block: &Block, kv_head: usize) {
        let Attention { keys, values, .. } = *self.attention;
        // SAFETY: see the module's note.
        unsafe {
            if keys.format == CacheFormat::F16 {
                for (&cell, floats) in block.cells().iter().zip(self.keys.chunks_exact_mut(keys.width)) {
                    unpack::<L>(CacheFormat::F16, keys.rows.row(cell, kv_head), floats);
                }
            }
            for (&cell, floats) in block.cells().iter().zip(self.values.chunks_exact_mut(values.width)) {
                unpack::<L>(values.format, values.rows.row(cell, kv_head), floats);
            }
        }
    }

    #[inline(always)]
    unsafe fn take_in<L: Lanes>(&mut self, block: &Block, kv_head: usize, head: usize) {
        let attention = self.attention;
        let Attention { keys, values, .. } = *attention;
        let index = head - attention.heads.start;
        let mut scores = [0.0; BLOCK];
        // SAFETY: see the module's note.
        unsafe {
            let query = attention.queries.row(self.token, head);
            if keys.format == CacheFormat::F16 {
                dot_floats::<L>(self.keys, std::slice::from_raw_parts(query.cast(), keys.width), &mut scores);
            } else {
                for (score, &cell) in scores.iter_mut().zip(block.cells()) {
                    *score = dot_q8_0(keys.rows.row(cell, kv_head), query, keys.width);
                }
            }
            let weights = weigh(attention, block, scores, &mut self.softmaxes[index]);
            let sums = &mut self.sums[index * values.width..][..values.width];
            add_values::<L>(&self.values[..block.count * values.width], &weights, sums);
        }
    }
}

/// `keys` has a block of rows as long as `query`.
#[inline(always)]
unsafe fn dot_floats<L: Lanes>(keys: &[f32], query: &[f32], dots: &mut [f32; BLOCK]) {
    const ROWS: usize = 2;
    let width = query.len();
    // SAFETY: see the module's note. Widths are multiples of `SUMS` registers.
    unsafe {
        for first in (0..BLOCK).step_by(L::COUNT) {
            let mut folded = [L::splat(0.0); MOST_LANES];
            for top in (0..L::COUNT).step_by(ROWS) {
                let mut sums = [[L::splat(0.0); SUMS]; ROWS];
                let mut start = 0;
                while start < width {
                    for sum in 0..SUMS {
                        let column = start + sum * L::COUNT;
                        let query = L::load(query.as_ptr().add(column));
                        for row in 0..ROWS {
                            let key = L::load(keys.as_ptr().add((first + top + row) * width + column));
                            sums[row][sum] = L::mul_add(key, query, sums[row][sum]);
                        }
                    }
                    start += SUMS * L::COUNT;
                }
                for (row, sums) in sums.into_iter().enumerate() {
                    folded[top + row] = L::add(L::add(sums[0], sums[1]), L::add(sums[2], sums[3]));
                }
            }
            L::store(dots.as_mut_ptr().add(first), L::sum_each(&folded));
        }
    }
}

#[inline(always)]
fn weigh(attention: &Attention, block: &Block, mut scores: [f32; BLOCK], softmax: &mut Softmax) -> Weights {
    let scale = attention.score_scale();
    for score in &mut scores {
        *score *= scale;
    }
    attention.cap(&mut scores[..block.count]);
    for (score, bias) in scores.iter_mut().zip(block.biases) {
        *score += bias;
    }
    let mut found = Weights { weights: [1.0; BLOCK], rescales: 0, factors: [1.0; BLOCK] };
    let mut running = *softmax;
    for position in 0..block.count {
        match running.add(scores[position], attention.exp) {
            Step::Weigh(weight) => found.weights[position] = weight,
            Step::Rescale(factor) => {
                found.rescales |= 1 << position;
                found.factors[position] = factor;
            }
        }
    }
    *softmax = running;
    found
}

/// `values` has a row as long as `sums` for each position.
#[inline(always)]
unsafe fn add_values<L: Lanes>(values: &[f32], weights: &Weights, sums: &mut [f32]) {
    const REGISTERS: usize = 4;
    let width = sums.len();
    // SAFETY: see the module's note. Widths are multiples of `REGISTERS` registers.
    unsafe {
        for start in (0..width).step_by(REGISTERS * L::COUNT) {
            let place = sums.as_mut_ptr().add(start);
            let mut held = [L::splat(0.0); REGISTERS];
            for register in 0..REGISTERS {
                held[register] = L::load(place.add(register * L::COUNT));
            }
            for (position, (row, &weight)) in values.chunks_exact(width).zip(&weights.weights).enumerate() {
                if weights.rescales >> position & 1 == 1 {
                    for sum in &mut held {
                        *sum = L::mul(*sum, L::splat(weights.factors[position]));
                    }
                }
                for register in 0..REGISTERS {
                    let value = L::load(row.as_ptr().add(start + register * L::COUNT));
                    held[register] = L::mul_add(value, L::splat(weight), held[register]);
                }
            }
            for register in 0..REGISTERS {
                L::store(place.add(register * L::COUNT), held[register]);
            }
        }
    }
}
