//! One KV head's keys or values for a block of positions, as floats that stay in the CPU's nearest cache.
//!
//! Every function here needs the CPU to have its set, and the attention's pointers to cover its shape.
#![allow(clippy::needless_range_loop, reason = "loops of constant length are what the compiler unrolls into registers")]

use std::ops::Range;

use super::cache_rows::{load, prefetch, unpack};
use super::lanes::{Lanes, MOST_LANES};
use super::problem::{Attention, TILE};

/// A block's rows of the cache, and those of the block to come.
pub(super) struct Cells {
    pub count: usize,
    present: [usize; TILE],
    coming: [usize; TILE],
}

impl Cells {
    /// The block starts `positions`, which are not empty, and the next is `step` further on.
    #[inline(always)]
    pub(super) fn of(attention: &Attention, positions: Range<usize>, step: usize) -> Self {
        // Past the end, the last position is simply read again.
        let cell = |index: usize| attention.cell((positions.start + index).min(positions.end - 1)).unwrap_or(0);
        Self {
            count: positions.len().min(TILE),
            present: std::array::from_fn(cell),
            coming: std::array::from_fn(|index| cell(step + index)),
        }
    }
}

pub(super) struct Panel<'a>(pub &'a mut [f32]);

impl Panel<'_> {
    /// By a head's dimension, and then by position.
    #[inline(always)]
    pub(super) unsafe fn load_keys<L: Lanes>(&mut self, attention: &Attention, cells: &Cells, kv_head: usize) {
        let keys = attention.keys;
        let panel = self.0[..TILE * keys.width].as_mut_ptr();
        // SAFETY: see the module's note. The panel has a tile for each dimension.
        unsafe {
            for first in (0..TILE).step_by(L::COUNT) {
                let mut rows = [keys.rows.start; MOST_LANES];
                for lane in 0..L::COUNT {
                    rows[lane] = keys.rows.row(cells.present[first + lane], kv_head);
                    prefetch(keys, cells.coming[first + lane], kv_head);
                }
                for dimension in (0..keys.width).step_by(L::COUNT) {
                    let mut square = [L::splat(0.0); MOST_LANES];
                    for lane in 0..L::COUNT {
                        square[lane] = load::<L>(keys.format, rows[lane], dimension);
                    }
                    let square = L::transpose(square);
                    for lane in 0..L::COUNT {
                        L::store(panel.add((dimension + lane) * TILE + first), square[lane]);
                    }
                }
            }
        }
    }

    /// By position.
    #[inline(always)]
    pub(super) unsafe fn load_values<L: Lanes>(&mut self, attention: &Attention, cells: &Cells, kv_head: usize) {
        let values = attention.values;
        for (index, floats) in self.0.chunks_exact_mut(values.width).take(cells.count).enumerate() {
            // SAFETY: see the module's note.
            unsafe {
                prefetch(values, cells.coming[index], kv_head);
                unpack::<L>(values.format, values.rows.row(cells.present[index], kv_head), floats);
            }
        }
    }

    /// Adds to each of `results`' rows the panel's first `terms` rows, times that row's factors. Rows are `width` long,
    /// and each `RUN` terms are summed apart.
    #[inline(always)]
    pub(super) unsafe fn add_product<L: Lanes, const R: usize, const RUN: usize>(
        &self,
        factors: &[*const f32],
        terms: usize,
        results: &mut [f32],
        width: usize,
    ) {
        let panel = &self.0[..terms * width];
        let mut row = 0;
        while row < factors.len() {
            let factors = &factors[row..];
            let results = &mut results[row * width..];
            // SAFETY: see the module's note. No arm takes more rows than are left.
            row += unsafe {
                match factors.len() {
                    4.. => tile::<L, R, RUN, 4>(panel, terms, factors, results, width),
                    2.. => tile::<L, R, RUN, 2>(panel, terms, factors, results, width),
                    _ => tile::<L, R, RUN, 1>(panel, terms, factors, results, width),
                }
            };
        }
    }
}

/// Returns `ROWS`.
#[inline(always)]
unsafe fn tile<L: Lanes, const R: usize, const RUN: usize, const ROWS: usize>(
    panel: &[f32],
    terms: usize,
    factors: &[*const f32],
    results: &mut [f32],
    width: usize,
) -> usize {
    let factors = &factors[..ROWS];
    let results = results[..ROWS * width].as_mut_ptr();
    for stretch in 0..width / (R * L::COUNT) {
        let first = stretch * R * L::COUNT;
        for run in 0..terms.div_ceil(RUN) {
            // SAFETY: see the module's note. The panel has `terms` rows.
            unsafe {
                let mut sums = [[L::splat(0.0); R]; ROWS];
                for term in run * RUN..terms.min((run + 1) * RUN) {
                    for row in 0..ROWS {
                        let factor = L::splat(factors[row].add(term).read());
                        for register in 0..R {
                            let values = L::load(panel.as_ptr().add(term * width + first + register * L::COUNT));
                            sums[row][register] = L::mul_add(values, factor, sums[row][register]);
                        }
                    }
                }
                for row in 0..ROWS {
                    for register in 0..R {
                        let place = results.add(row * width + first + register * L::COUNT);
                        L::store(place, L::add(L::load(place), sums[row][register]));
                    }
                }
            }
        }
    }
    ROWS
}
