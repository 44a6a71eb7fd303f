//! The host walks the cache once for each head, and updates that head's softmax at every position. We keep each head's
//! steps as they are, but walk the cache once, a block of positions at a time, for all the heads.
//!
//! Every function here needs the CPU to have its set, and the attention's pointers to cover its shape.
#![allow(clippy::needless_range_loop, reason = "loops of constant length are what the compiler unrolls into registers")]

use std::arch::x86_64::_mm256_cvtss_f32;
use std::ops::Range;

use super::block_scores::{self, Rows};
use super::cache_rows::{Coming, load};
use super::host_exp;
use super::lanes::{Lanes, MOST_LANES};
use super::problem::{Attention, BLOCK, CacheFormat, CacheRows, HIDDEN, Softmax, aligned};
use crate::kernels::isa::{Isa, splat_half};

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
        let first = block.cells[0];
        block.cells[block.count..].fill(first);
        block
    }

    fn cells(&self) -> &[usize] {
        &self.cells[..self.count]
    }

    /// A short block's spare cells repeat its first.
    #[inline(always)]
    fn rows(&self, cache: CacheRows, kv_head: usize) -> Rows {
        self.cells.map(|cell| cache.rows.row(cell, kv_head))
    }
}

/// What a block's scores do to the sums of `H` heads.
struct Weights<const H: usize> {
    weights: [[f32; BLOCK]; H],
    /// Where a position's bit is set, each head's sums are first multiplied by its factor.
    rescales: u32,
    factors: [[f32; BLOCK]; H],
}

/// Some heads of one token, on their way through the cache.
struct Walk<'a> {
    attention: &'a Attention<'a>,
    token: usize,
    /// These two are by head.
    softmaxes: [Softmax; MOST_HEADS],
    sums: &'a mut [f32],
}

/// One KV head's rows for a block, and what to ask of memory while they are read.
struct BlockRows<'a> {
    block: &'a Block,
    keys: Rows,
    values: Rows,
    coming_keys: Coming<'a>,
    coming_values: Coming<'a>,
}

#[inline(always)]
pub(super) unsafe fn attend<L: Lanes, I: Isa>(attention: &Attention, scratch: &mut [f32]) {
    let sums = aligned(scratch);
    let heads_at_once = MOST_HEADS.min(sums.len() / attention.values.width);
    for token in attention.tokens.clone() {
        for first in attention.heads.clone().step_by(heads_at_once) {
            let mut some_heads = attention.clone();
            some_heads.heads = first..attention.heads.end.min(first + heads_at_once);
            let mut walk = Walk { attention: &some_heads, token, softmaxes: [Softmax::EMPTY; MOST_HEADS], sums };
            // SAFETY: see the module's note.
            unsafe { walk.run::<L, I>() };
        }
    }
}

impl Walk<'_> {
    #[inline(always)]
    unsafe fn run<L: Lanes, I: Isa>(&mut self) {
        let attention = self.attention;
        self.sums[..attention.heads.len() * attention.values.width].fill(0.0);
        // SAFETY: see the module's note.
        unsafe {
            let mut positions = attention.positions.clone();
            let mut block = Block::take(attention, self.token, &mut positions);
            while block.count > 0 {
                let next = Block::take(attention, self.token, &mut positions);
                self.take_in_block::<L, I>(&block, &next);
                block = next;
            }
            for (index, sums) in self.sums.chunks_exact(attention.values.width).take(attention.heads.len()).enumerate()
            {
                attention.finish(
                    self.token,
                    attention.heads.start + index,
                    self.softmaxes[index],
                    sums.iter().copied(),
                );
            }
        }
    }

    #[inline(always)]
    unsafe fn take_in_block<L: Lanes, I: Isa>(&mut self, block: &Block, next: &Block) {
        let attention = self.attention;
        let coming = || Coming::new(next.cells(), attention.kv_heads());
        let none = [std::ptr::null(); BLOCK];
        let mut rows = BlockRows { block, keys: none, values: none, coming_keys: coming(), coming_values: coming() };
        for kv_head in attention.kv_heads() {
            rows.keys = block.rows(attention.keys, kv_head);
            rows.values = block.rows(attention.values, kv_head);
            let mut heads = attention.heads_of(kv_head);
            while !heads.is_empty() {
                // SAFETY: see the module's note. No arm takes more heads than are left.
                heads.start += unsafe {
                    match (heads.len(), L::COUNT) {
                        (8.., MOST_LANES) => self.take_in::<L, I, 8, 2>(&mut rows, heads.start),
                        (4.., MOST_LANES) => self.take_in::<L, I, 4, 4>(&mut rows, heads.start),
                        (4.., _) => self.take_in::<L, I, 4, 2>(&mut rows, heads.start),
                        (2.., _) => self.take_in::<L, I, 2, 4>(&mut rows, heads.start),
                        _ => self.take_in::<L, I, 1, 4>(&mut rows, heads.start),
                    }
                };
            }
        }
    }

    /// `H` heads share each conversion of a value, `R` registers at a time. Returns `H`.
    #[inline(always)]
    unsafe fn take_in<L: Lanes, I: Isa, const H: usize, const R: usize>(
        &mut self,
        rows: &mut BlockRows,
        first_head: usize,
    ) -> usize {
        let attention = self.attention;
        let values = attention.values;
        let index = first_head - attention.heads.start;
        let queries: [_; H] = std::array::from_fn(|head| attention.queries.row(self.token, first_head + head));
        let mut weights = Weights { weights: [[0.0; BLOCK]; H], rescales: 0, factors: [[1.0; BLOCK]; H] };
        // SAFETY: see the module's note.
        unsafe {
            score::<L, I, H>(attention.keys, rows, &queries, &mut weights.weights);
            weights.weigh(attention, rows.block, &mut self.softmaxes[index..][..H]);
            let sums = &mut self.sums[index * values.width..][..H * values.width];
            // Each arm is compiled for its own format.
            match values.format {
                CacheFormat::F16 => weights.add_values::<L, R>(CacheFormat::F16, values, rows, sums),
                CacheFormat::Q8_0 => weights.add_values::<L, R>(CacheFormat::Q8_0, values, rows, sums),
            }
        }
        H
    }
}

#[inline(always)]
unsafe fn score<L: Lanes, I: Isa, const H: usize>(
    keys: CacheRows,
    rows: &mut BlockRows,
    queries: &[*const u8; H],
    dots: &mut [[f32; BLOCK]; H],
) {
    let BlockRows { keys: rows, coming_keys: coming, .. } = rows;
    // SAFETY: see the module's note.
    unsafe {
        if keys.format == CacheFormat::Q8_0 {
            return block_scores::of_q8_0::<I>(keys, rows, coming, queries, dots);
        }
        for (queries, dots) in queries.chunks(4).zip(dots.chunks_mut(4)) {
            match (H, L::COUNT) {
                (4.., MOST_LANES) => block_scores::of_halves::<L, 4, 2>(keys, rows, coming, queries, dots),
                (4.., _) => block_scores::of_halves::<L, 4, 1>(keys, rows, coming, queries, dots),
                _ => block_scores::of_halves::<L, H, 2>(keys, rows, coming, queries, dots),
            }
        }
    }
}

impl<const H: usize> Weights<H> {
    /// Turns dot products into weights.
    #[inline(always)]
    fn weigh(&mut self, attention: &Attention, block: &Block, softmaxes: &mut [Softmax]) {
        let scale = attention.score_scale();
        for head in 0..H {
            let scores = &mut self.weights[head];
            let softmax = &mut softmaxes[head];
            for score in scores.iter_mut() {
                *score *= scale;
            }
            attention.cap(&mut scores[..block.count]);
            for (score, bias) in scores.iter_mut().zip(block.biases) {
                *score += bias;
            }
            let has_new_largest = scores.iter().fold(false, |any, &score| any | (score > softmax.largest));
            if block.count == BLOCK && !has_new_largest {
                *scores = host_exp::of_block(&scores.map(|score| score - softmax.largest), attention.exp);
            } else {
                self.rescales |= weigh_rising(
                    &mut scores[..block.count],
                    &mut self.factors[head],
                    &mut softmax.largest,
                    attention.exp,
                );
            }
        }
        // Each head's sum is one long chain, so they go side by side.
        let mut sums: [f32; H] = std::array::from_fn(|head| softmaxes[head].sum);
        for position in 0..block.count.min(BLOCK) {
            for head in 0..H {
                sums[head] = sums[head].mul_add(self.factors[head][position], self.weights[head][position]);
            }
        }
        for head in 0..H {
            softmaxes[head].sum = sums[head];
        }
    }

    /// `sums` has a row for each head.
    #[inline(always)]
    unsafe fn add_values<L: Lanes, const R: usize>(
        &self,
        format: CacheFormat,
        values: CacheRows,
        rows: &mut BlockRows,
        sums: &mut [f32],
    ) {
        let sums = sums.as_mut_ptr();
        let stretches = values.width / (R * L::COUNT);
        // SAFETY: see the module's note. Widths are multiples of `R` registers.
        unsafe {
            for stretch in 0..stretches {
                for _ in 0..BLOCK.div_ceil(stretches) {
                    rows.coming_values.prefetch_next(values);
                }
                let column = |register: usize| (stretch * R + register) * L::COUNT;
                let mut held = [[L::splat(0.0); R]; H];
                for head in 0..H {
                    for register in 0..R {
                        held[head][register] = L::load(sums.add(head * values.width + column(register)));
                    }
                }
                for position in 0..rows.block.count.min(BLOCK) {
                    if self.rescales >> position & 1 == 1 {
                        std::hint::cold_path();
                        for head in 0..H {
                            for sum in &mut held[head] {
                                *sum = L::mul(*sum, L::splat(self.factors[head][position]));
                            }
                        }
                    }
                    for register in 0..R {
                        let value = load::<L>(format, rows.values[position], column(register));
                        for head in 0..H {
                            let weight = L::splat(self.weights[head][position]);
                            held[head][register] = L::mul_add(value, weight, held[head][register]);
                        }
                    }
                }
                for head in 0..H {
                    for register in 0..R {
                        L::store(sums.add(head * values.width + column(register)), held[head][register]);
                    }
                }
            }
        }
    }
}

/// Turns scores into weights. One that is the largest so far weighs one, and shrinks what has been summed by a factor.
/// Returns a bit for each of those.
#[inline(always)]
fn weigh_rising(
    scores: &mut [f32],
    factors: &mut [f32; BLOCK],
    largest: &mut f32,
    exp: extern "C" fn(f32) -> f32,
) -> u32 {
    let mut rescales = 0;
    let mut gaps = [0.0; BLOCK];
    for (position, (gap, &score)) in gaps.iter_mut().zip(scores.iter()).enumerate() {
        *gap = -(score - *largest).abs();
        if score > *largest {
            rescales |= 1 << position;
            *largest = score;
        }
    }
    for (position, (score, ratio)) in scores.iter_mut().zip(host_exp::of_block(&gaps, exp)).enumerate() {
        let is_largest = rescales >> position & 1 == 1;
        [factors[position], *score] = if is_largest { [ratio, 1.0] } else { [1.0, ratio] };
    }
    rescales
}
