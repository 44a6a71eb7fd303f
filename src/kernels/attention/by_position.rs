//! The host walks the cache once for each head, and updates that head's softmax at every position. We keep each head's
//! steps as they are, but walk the cache once, a block of positions at a time, for all the heads.
//!
//! Every function here needs the CPU to have its set, and the attention's pointers to cover its shape.
#![allow(clippy::needless_range_loop, reason = "loops of constant length are what the compiler unrolls into registers")]

use std::arch::x86_64::_mm256_cvtss_f32;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::cache_rows::{Coming, dot_q8_0, load};
use super::host_exp;
use super::lanes::{Lanes, MOST_LANES};
use super::problem::{Attention, BLOCK, CacheFormat, CacheRows, HIDDEN, Softmax, Step, aligned};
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
        let first = block.cells[0];
        block.cells[block.count..].fill(first);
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

impl Weights {
    const ONES: Self = Self { weights: [1.0; BLOCK], rescales: 0, factors: [1.0; BLOCK] };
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
    kv_head: usize,
    coming_keys: Coming<'a>,
    coming_values: Coming<'a>,
}

#[inline(always)]
pub(super) unsafe fn attend<L: Lanes>(attention: &Attention, scratch: &mut [f32]) {
    let sums = aligned(scratch);
    let heads_at_once = MOST_HEADS.min(sums.len() / attention.values.width);
    for token in attention.tokens.clone() {
        for first in attention.heads.clone().step_by(heads_at_once) {
            let mut some_heads = attention.clone();
            some_heads.heads = first..attention.heads.end.min(first + heads_at_once);
            let mut walk = Walk { attention: &some_heads, token, softmaxes: [Softmax::EMPTY; MOST_HEADS], sums };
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
                self.take_in_block::<L>(&block, &next);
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
    unsafe fn take_in_block<L: Lanes>(&mut self, block: &Block, next: &Block) {
        let attention = self.attention;
        let coming = || Coming::new(next.cells(), attention.kv_heads());
        let mut rows = BlockRows { block, kv_head: 0, coming_keys: coming(), coming_values: coming() };
        for kv_head in attention.kv_heads() {
            rows.kv_head = kv_head;
            let mut heads = attention.heads_of(kv_head);
            while !heads.is_empty() {
                // SAFETY: see the module's note. No arm takes more heads than are left.
                heads.start += unsafe {
                    match heads.len() {
                        4.. if L::COUNT == MOST_LANES => self.take_in::<L, 4>(&mut rows, heads.start),
                        2.. => self.take_in::<L, 2>(&mut rows, heads.start),
                        _ => self.take_in::<L, 1>(&mut rows, heads.start),
                    }
                };
            }
        }
    }

    /// `H` heads share each conversion of a key or a value. Returns `H`.
    #[inline(always)]
    unsafe fn take_in<L: Lanes, const H: usize>(&mut self, rows: &mut BlockRows, first_head: usize) -> usize {
        let attention = self.attention;
        let Attention { keys, values, .. } = *attention;
        let index = first_head - attention.heads.start;
        let queries: [_; H] = std::array::from_fn(|head| attention.queries.row(self.token, first_head + head));
        // SAFETY: see the module's note.
        unsafe {
            let scores = match keys.format {
                CacheFormat::F16 => dot_halves::<L, H>(keys, rows, queries),
                CacheFormat::Q8_0 => dot_blocks(keys, rows, queries),
            };
            let mut weights = [Weights::ONES; H];
            for head in 0..H {
                weights[head] = weigh(attention, rows.block, scores[head], &mut self.softmaxes[index + head]);
            }
            let sums = &mut self.sums[index * values.width..][..H * values.width];
            // Each arm is compiled for its own format.
            match values.format {
                CacheFormat::F16 => add_values::<L, H>(CacheFormat::F16, values, rows, &weights, sums),
                CacheFormat::Q8_0 => add_values::<L, H>(CacheFormat::Q8_0, values, rows, &weights, sums),
            }
        }
        H
    }
}

/// A short block's spare cells repeat its first, and their scores are not used.
#[inline(always)]
unsafe fn dot_halves<L: Lanes, const H: usize>(
    keys: CacheRows,
    rows: &mut BlockRows,
    queries: [*const u8; H],
) -> [[f32; BLOCK]; H] {
    let mut dots = [[0.0; BLOCK]; H];
    // SAFETY: see the module's note. Widths are multiples of `SUMS` registers, and lanes are written before they are read.
    unsafe {
        for first in (0..BLOCK).step_by(L::COUNT) {
            let mut folded = [[MaybeUninit::uninit(); MOST_LANES]; H];
            for lane in 0..L::COUNT {
                rows.coming_keys.prefetch_next(keys);
                let key = keys.rows.row(rows.block.cells[first + lane], rows.kv_head);
                let mut sums = [[L::splat(0.0); SUMS]; H];
                for stretch in 0..keys.width / (SUMS * L::COUNT) {
                    for sum in 0..SUMS {
                        let column = (stretch * SUMS + sum) * L::COUNT;
                        let key = load::<L>(CacheFormat::F16, key, column);
                        for head in 0..H {
                            let query = L::load(queries[head].cast::<f32>().add(column));
                            sums[head][sum] = L::mul_add(key, query, sums[head][sum]);
                        }
                    }
                }
                for head in 0..H {
                    let [a, b, c, d] = sums[head];
                    folded[head][lane].write(L::add(L::add(a, b), L::add(c, d)));
                }
            }
            for head in 0..H {
                L::store(dots[head].as_mut_ptr().add(first), L::sum_each(folded[head][..L::COUNT].assume_init_ref()));
            }
        }
    }
    dots
}

#[inline(always)]
unsafe fn dot_blocks<const H: usize>(
    keys: CacheRows,
    rows: &mut BlockRows,
    queries: [*const u8; H],
) -> [[f32; BLOCK]; H] {
    let mut dots = [[0.0; BLOCK]; H];
    for (position, &cell) in rows.block.cells().iter().enumerate() {
        // SAFETY: see the module's note.
        unsafe {
            rows.coming_keys.prefetch_next(keys);
            for head in 0..H {
                dots[head][position] = dot_q8_0(keys.rows.row(cell, rows.kv_head), queries[head], keys.width);
            }
        }
    }
    dots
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
    let mut found = Weights::ONES;
    let mut running = *softmax;
    let has_new_largest = scores.iter().fold(false, |any, &score| any | (score > running.largest));
    if block.count == BLOCK && !has_new_largest {
        for score in &mut scores {
            *score -= running.largest;
        }
        found.weights = host_exp::of_block(&scores, attention.exp);
        softmax.sum = found.weights.iter().fold(running.sum, |sum, weight| sum + weight);
        return found;
    }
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

/// `sums` has a row for each head.
#[inline(always)]
unsafe fn add_values<L: Lanes, const H: usize>(
    format: CacheFormat,
    values: CacheRows,
    rows: &mut BlockRows,
    weights: &[Weights; H],
    sums: &mut [f32],
) {
    const REGISTERS: usize = 4;
    let rescales = weights.iter().fold(0, |any, weights| any | weights.rescales);
    let sums = sums.as_mut_ptr();
    // SAFETY: see the module's note. Widths are multiples of `REGISTERS` registers.
    unsafe {
        for stretch in 0..values.width / (REGISTERS * L::COUNT) {
            let column = |register: usize| (stretch * REGISTERS + register) * L::COUNT;
            let mut held = [[L::splat(0.0); REGISTERS]; H];
            for head in 0..H {
                for register in 0..REGISTERS {
                    held[head][register] = L::load(sums.add(head * values.width + column(register)));
                }
            }
            for (position, &cell) in rows.block.cells().iter().enumerate() {
                if stretch == 0 {
                    rows.coming_values.prefetch_next(values);
                }
                // The other heads' factors are one.
                if rescales >> position & 1 == 1 {
                    for head in 0..H {
                        for sum in &mut held[head] {
                            *sum = L::mul(*sum, L::splat(weights[head].factors[position]));
                        }
                    }
                }
                let row = values.rows.row(cell, rows.kv_head);
                for register in 0..REGISTERS {
                    let value = load::<L>(format, row, column(register));
                    for head in 0..H {
                        let weight = L::splat(weights[head].weights[position]);
                        held[head][register] = L::mul_add(value, weight, held[head][register]);
                    }
                }
            }
            for head in 0..H {
                for register in 0..REGISTERS {
                    L::store(sums.add(head * values.width + column(register)), held[head][register]);
                }
            }
        }
    }
}
