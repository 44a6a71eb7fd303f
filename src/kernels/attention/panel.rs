//! One KV head's keys or values for a block of positions, as floats that stay in the CPU's nearest cache.
//!
//! Every function here needs the CPU to have its set, and the attention's pointers to cover its shape.
#![allow(clippy::needless_range_loop, reason = "loops of constant length are what the compiler unrolls into registers")]

use std::ops::Range;

use super::cache_rows::{Coming, load, unpack};
use super::lanes::{Lanes, MOST_LANES};
use super::problem::{Attention, CacheFormat, CacheRows, TILE};

/// The cells of the block that starts at `first`. Past `end`, which is not zero, the last is simply read again.
#[inline(always)]
pub(super) fn cells_of(attention: &Attention, first: usize, end: usize) -> [usize; TILE] {
    std::array::from_fn(|index| attention.cell((first + index).min(end - 1)).unwrap_or(0))
}

/// The block that is being read, and the one after it.
pub(super) struct Block<'a> {
    pub positions: Range<usize>,
    pub cells: &'a [usize; TILE],
    pub coming_keys: Coming<'a>,
    pub coming_values: Coming<'a>,
}

pub(super) struct Panel<'a>(pub &'a mut [f32]);

impl Panel<'_> {
    /// By a head's dimension, and then by position.
    #[inline(always)]
    pub(super) unsafe fn load_keys<L: Lanes>(&mut self, attention: &Attention, block: &mut Block, kv_head: usize) {
        let keys = attention.keys;
        let prefetches = (L::COUNT * L::COUNT).div_ceil(keys.width);
        let panel = self.0[..TILE * keys.width].as_mut_ptr();
        // SAFETY: see the module's note. The panel has a tile for each dimension.
        unsafe {
            for first in (0..TILE).step_by(L::COUNT) {
                let mut rows = [keys.rows.start; MOST_LANES];
                for lane in 0..L::COUNT {
                    rows[lane] = keys.rows.row(block.cells[first + lane], kv_head);
                }
                for dimension in (0..keys.width).step_by(L::COUNT) {
                    // Spread over the work, as a burst of prefetches would hold it up.
                    for _ in 0..prefetches {
                        block.coming_keys.prefetch_next(keys);
                    }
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
    pub(super) unsafe fn load_values<L: Lanes>(&mut self, attention: &Attention, block: &mut Block, kv_head: usize) {
        let values = attention.values;
        for (index, floats) in self.0.chunks_exact_mut(values.width).take(block.positions.len()).enumerate() {
            // SAFETY: see the module's note.
            unsafe {
                block.coming_values.prefetch_next(values);
                unpack::<L>(values.format, values.rows.row(block.cells[index], kv_head), floats);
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
    let results = &mut results[..ROWS * width];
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
                add_sums::<L, R, ROWS>(sums, results, width, first);
            }
        }
    }
    ROWS
}

/// As `load_values` and then `add_product` with one run, for so few rows that a panel would not repay its stores. The
/// values are F16.
#[inline(always)]
pub(super) unsafe fn add_values_in_place<L: Lanes, const R: usize>(
    values: CacheRows,
    block: &mut Block,
    kv_head: usize,
    factors: &[*const f32],
    results: &mut [f32],
) {
    let mut row = 0;
    while row < factors.len() {
        let factors = &factors[row..];
        let results = &mut results[row * values.width..];
        // SAFETY: see the module's note. No arm takes more rows than are left.
        row += unsafe {
            match factors.len() {
                4.. => tile_in_place::<L, R, 4>(values, block, kv_head, factors, results),
                2.. => tile_in_place::<L, R, 2>(values, block, kv_head, factors, results),
                _ => tile_in_place::<L, R, 1>(values, block, kv_head, factors, results),
            }
        };
    }
}

/// Returns `ROWS`.
#[inline(always)]
unsafe fn tile_in_place<L: Lanes, const R: usize, const ROWS: usize>(
    values: CacheRows,
    block: &mut Block,
    kv_head: usize,
    factors: &[*const f32],
    results: &mut [f32],
) -> usize {
    let factors = &factors[..ROWS];
    for stretch in 0..values.width / (R * L::COUNT) {
        let first = stretch * R * L::COUNT;
        // SAFETY: see the module's note. Each row has a factor for each of the block's positions.
        unsafe {
            let mut sums = [[L::splat(0.0); R]; ROWS];
            for (term, &cell) in block.cells.iter().take(block.positions.len()).enumerate() {
                if stretch == 0 {
                    block.coming_values.prefetch_next(values);
                }
                for register in 0..R {
                    let value =
                        load::<L>(CacheFormat::F16, values.rows.row(cell, kv_head), first + register * L::COUNT);
                    for row in 0..ROWS {
                        let factor = L::splat(factors[row].add(term).read());
                        sums[row][register] = L::mul_add(value, factor, sums[row][register]);
                    }
                }
            }
            add_sums::<L, R, ROWS>(sums, &mut results[..ROWS * values.width], values.width, first);
        }
    }
    ROWS
}

/// To each of `results`' rows, which are `width` long, from column `first` on.
#[inline(always)]
unsafe fn add_sums<L: Lanes, const R: usize, const ROWS: usize>(
    sums: [[L::Floats; R]; ROWS],
    results: &mut [f32],
    width: usize,
    first: usize,
) {
    for row in 0..ROWS {
        for register in 0..R {
            // SAFETY: see the module's note. Widths are multiples of `R` registers.
            unsafe {
                let place = results.as_mut_ptr().add(row * width + first + register * L::COUNT);
                L::store(place, L::add(L::load(place), sums[row][register]));
            }
        }
    }
}
