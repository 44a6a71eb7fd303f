//! The host takes 64 tokens through 64 positions at a time, and updates each token's softmax once for a tile. We do the
//! same with the tokens across a register's lanes, so that no key is transposed and nothing is summed across lanes.
//!
//! Every function here needs the CPU to have its set, and the attention's pointers to cover its shape.
#![allow(clippy::needless_range_loop, reason = "loops of constant length are what the compiler unrolls into registers")]

use std::arch::x86_64::_mm256_cvtss_f32;
use std::ops::Range;

use super::cache_rows::{prefetch, unpack};
use super::exponential::Exponential;
use super::lanes::MOST_LANES;
use super::problem::{Attention, CacheFormat, CacheRows, HIDDEN, Softmax, TILE, aligned};
use crate::kernels::isa::splat_half;

/// One number for each token of a tile.
type Column = [f32; TILE];

/// What the mask does to a tile.
#[derive(PartialEq, Eq)]
enum Masking {
    Nothing,
    Some,
    HidesAll,
}

/// One head of up to `TILE` tokens, on its way through the cache.
struct Walk<'a> {
    attention: &'a Attention<'a>,
    tokens: Range<usize>,
    head: usize,
    largest: Column,
    totals: Column,
    /// By a head's dimension.
    queries: &'a mut [Column],
    sums: &'a mut [Column],
    /// By position. They become the weights.
    scores: &'a mut [Column],
    /// A tile's keys, and then its values.
    rows: &'a mut [f32],
}

/// `R` registers of tokens are multiplied at a time.
#[inline(always)]
pub(super) unsafe fn attend<L: Exponential, const R: usize>(attention: &Attention, scratch: &mut [f32]) {
    let columns = aligned(scratch).as_chunks_mut::<TILE>().0;
    let (queries, columns) = columns.split_at_mut(attention.keys.width);
    let (sums, columns) = columns.split_at_mut(attention.values.width);
    let (scores, columns) = columns.split_at_mut(TILE);
    let rows = columns.as_flattened_mut();
    for head in attention.heads.clone() {
        for first in attention.tokens.clone().step_by(TILE) {
            let tokens = first..attention.tokens.end.min(first + TILE);
            let (largest, totals) = ([f32::NEG_INFINITY; TILE], [0.0; TILE]);
            let mut walk = Walk { attention, tokens, head, largest, totals, queries, sums, scores, rows };
            // SAFETY: see the module's note.
            unsafe { walk.run::<L, R>() };
        }
    }
}

impl Walk<'_> {
    #[inline(always)]
    unsafe fn run<L: Exponential, const R: usize>(&mut self) {
        let attention = self.attention;
        let Attention { keys, values, .. } = *attention;
        self.sums.fill([0.0; TILE]);
        // SAFETY: see the module's note.
        unsafe {
            self.load_queries();
            for first in attention.positions.clone().step_by(TILE) {
                let positions = first..attention.positions.end.min(first + TILE);
                let masking = self.masking(positions.clone());
                if masking == Masking::HidesAll {
                    continue;
                }
                self.unpack_tile::<L>(keys, positions.clone());
                self.scores.fill([0.0; TILE]);
                add_product::<L, R>(self.scores, self.rows, [keys.width, 1], self.queries);
                self.scale_scores();
                if masking == Masking::Some {
                    self.add_mask(positions.clone());
                }
                self.raise_largest::<L>();
                self.weigh::<L>();
                self.unpack_tile::<L>(values, positions);
                add_product::<L, R>(self.sums, self.rows, [1, values.width], self.scores);
            }
            for (lane, token) in self.tokens.clone().enumerate() {
                let softmax = Softmax { largest: self.largest[lane], sum: self.totals[lane] };
                attention.finish(token, self.head, softmax, self.sums.iter().map(|column| column[lane]));
            }
        }
    }

    #[inline(always)]
    unsafe fn load_queries(&mut self) {
        self.queries.fill([0.0; TILE]);
        for (lane, token) in self.tokens.clone().enumerate() {
            let query = self.attention.queries.row(token, self.head).cast::<f32>();
            for (dimension, column) in self.queries.iter_mut().enumerate() {
                // SAFETY: see the module's note.
                column[lane] = unsafe { query.add(dimension).read() };
            }
        }
    }

    #[inline(always)]
    unsafe fn mask_row(&self, token: usize, positions: Range<usize>) -> &[u16] {
        let row = self.attention.mask.row(token, 0).cast::<u16>();
        // SAFETY: see the module's note.
        unsafe { std::slice::from_raw_parts(row.add(positions.start), positions.len()) }
    }

    #[inline(always)]
    unsafe fn masking(&self, positions: Range<usize>) -> Masking {
        if positions.len() < TILE {
            return Masking::Some;
        }
        let mut any_bits = [0; TILE];
        let mut visible_bits = [0; TILE];
        for token in self.tokens.clone() {
            // SAFETY: see the module's note.
            let row = unsafe { self.mask_row(token, positions.start..positions.start + TILE) };
            for position in 0..TILE {
                any_bits[position] |= row[position];
                visible_bits[position] |= row[position] ^ HIDDEN;
            }
        }
        if any_bits == [0; TILE] {
            Masking::Nothing
        } else if visible_bits == [0; TILE] {
            Masking::HidesAll
        } else {
            Masking::Some
        }
    }

    /// Padding is hidden by the mask, so any cell will do for it.
    #[inline(always)]
    unsafe fn unpack_tile<L: Exponential>(&mut self, cache: CacheRows, positions: Range<usize>) {
        let attention = self.attention;
        let kv_head = self.head / attention.heads_per_kv_head;
        for (index, floats) in self.rows.chunks_exact_mut(cache.width).take(TILE).enumerate() {
            let position = (positions.start + index).min(positions.end - 1);
            // SAFETY: see the module's note.
            unsafe {
                prefetch(cache, attention.cell(position + TILE).unwrap_or(0), kv_head);
                unpack::<L>(CacheFormat::F16, cache.rows.row(attention.cell(position).unwrap_or(0), kv_head), floats);
            }
        }
    }

    #[inline(always)]
    fn scale_scores(&mut self) {
        let scale = self.attention.score_scale();
        let scores = self.scores.as_flattened_mut();
        for score in scores.iter_mut() {
            *score *= scale;
        }
        self.attention.cap(scores);
    }

    #[inline(always)]
    unsafe fn add_mask(&mut self, positions: Range<usize>) {
        for (lane, token) in self.tokens.clone().enumerate() {
            let row = self.attention.mask.row(token, 0);
            for (position, column) in positions.clone().zip(self.scores.iter_mut()) {
                // SAFETY: see the module's note.
                column[lane] += unsafe { _mm256_cvtss_f32(splat_half(row.add(2 * position))) };
            }
        }
        self.scores[positions.len()..].fill([f32::NEG_INFINITY; TILE]);
    }

    /// Takes in the tile's largest scores, and shrinks what has been summed to match.
    #[inline(always)]
    unsafe fn raise_largest<L: Exponential>(&mut self) {
        let mut largest = self.largest;
        for column in self.scores.iter() {
            for first in (0..TILE).step_by(L::COUNT) {
                // SAFETY: see the module's note. A column is a whole number of registers.
                unsafe {
                    let place = largest.as_mut_ptr().add(first);
                    L::store(place, L::max(L::load(column.as_ptr().add(first)), L::load(place)));
                }
            }
        }
        if largest == self.largest {
            return;
        }
        let mut factors = [1.0; TILE];
        for lane in 0..TILE {
            if largest[lane] > self.largest[lane] {
                factors[lane] = (self.attention.exp)(self.largest[lane] - largest[lane]);
            }
        }
        self.largest = largest;
        for column in self.sums.iter_mut().chain([&mut self.totals]) {
            for lane in 0..TILE {
                column[lane] *= factors[lane];
            }
        }
    }

    /// Turns scores into weights. The host sums a register of them by halves, and those sums in double precision.
    #[inline(always)]
    unsafe fn weigh<L: Exponential>(&mut self) {
        let mut tile_totals = [0.0; TILE];
        for columns in self.scores.chunks_exact_mut(L::COUNT) {
            let mut sums = [0.0; TILE];
            for first in (0..TILE).step_by(L::COUNT) {
                // SAFETY: see the module's note. A column is a whole number of registers.
                unsafe {
                    // A token that has seen nothing yet must get zeros, and infinity less infinity is no number.
                    let largest = L::max(L::load(self.largest.as_ptr().add(first)), L::splat(f32::MIN));
                    let mut weights = [L::splat(0.0); MOST_LANES];
                    for position in 0..L::COUNT {
                        let place = columns[position].as_mut_ptr().add(first);
                        weights[position] = L::exp(L::sub(L::load(place), largest));
                        L::store(place, weights[position]);
                    }
                    L::store(sums.as_mut_ptr().add(first), sum_by_halves::<L>(weights));
                }
            }
            for lane in 0..TILE {
                tile_totals[lane] += f64::from(sums[lane]);
            }
        }
        for lane in 0..TILE {
            self.totals[lane] = (f64::from(self.totals[lane]) + tile_totals[lane]) as f32;
        }
    }
}

#[inline(always)]
unsafe fn sum_by_halves<L: Exponential>(mut terms: [L::Floats; MOST_LANES]) -> L::Floats {
    for half in [8, 4, 2, 1] {
        if half < L::COUNT {
            for index in 0..half {
                // SAFETY: see the module's note.
                terms[index] = unsafe { L::add(terms[index], terms[index + half]) };
            }
        }
    }
    terms[0]
}

/// Adds `factors[row * strides[0] + term * strides[1]] * terms[term]` to `results[row]`, for each term in order.
#[inline(always)]
unsafe fn add_product<L: Exponential, const R: usize>(
    results: &mut [Column],
    factors: &[f32],
    strides: [usize; 2],
    terms: &[Column],
) {
    const ROWS: usize = 4;
    assert!(results.len() * terms.len() <= factors.len());
    for (group, results) in results.as_chunks_mut::<ROWS>().0.iter_mut().enumerate() {
        for first in (0..TILE).step_by(R * L::COUNT) {
            // SAFETY: see the module's note. The strides are those of a matrix of the size that was asserted.
            unsafe {
                let mut sums = [[L::splat(0.0); R]; ROWS];
                for row in 0..ROWS {
                    for register in 0..R {
                        sums[row][register] = L::load(results[row].as_ptr().add(first + register * L::COUNT));
                    }
                }
                let factors = factors.as_ptr().add(group * ROWS * strides[0]);
                for (term, column) in terms.iter().enumerate() {
                    for row in 0..ROWS {
                        let factor = L::splat(factors.add(row * strides[0] + term * strides[1]).read());
                        for register in 0..R {
                            let values = L::load(column.as_ptr().add(first + register * L::COUNT));
                            sums[row][register] = L::mul_add(values, factor, sums[row][register]);
                        }
                    }
                }
                for row in 0..ROWS {
                    for register in 0..R {
                        L::store(results[row].as_mut_ptr().add(first + register * L::COUNT), sums[row][register]);
                    }
                }
            }
        }
    }
}
