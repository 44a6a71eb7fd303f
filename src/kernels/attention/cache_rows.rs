//! Reads one head's keys or values at one cell.
//!
//! Every function here needs the CPU to have its set, and its rows to be readable.

use std::arch::x86_64::*;
use std::ops::Range;

use super::lanes::Lanes;
use super::problem::{CacheFormat, CacheRows};
use crate::kernels::isa::splat_half;

pub(super) const Q8_0_VALUES: usize = 32;
pub(super) const Q8_0_BYTES: usize = 34;
pub(super) const SCALE_BYTES: usize = 2;

/// A register of a row's values, from `first` on, which is a multiple of its length.
#[inline(always)]
pub(super) unsafe fn load<L: Lanes>(format: CacheFormat, row: *const u8, first: usize) -> L::Floats {
    // SAFETY: see the module's note.
    unsafe {
        match format {
            CacheFormat::F16 => L::load_halves(row.add(2 * first)),
            CacheFormat::Q8_0 => {
                let block = row.add(first / Q8_0_VALUES * Q8_0_BYTES);
                let scale = L::splat(_mm256_cvtss_f32(splat_half(block)));
                L::mul(L::load_bytes(block.add(SCALE_BYTES + first % Q8_0_VALUES)), scale)
            }
        }
    }
}

/// Fills `floats`, whose length is the row's width.
#[inline(always)]
pub(super) unsafe fn unpack<L: Lanes>(format: CacheFormat, row: *const u8, floats: &mut [f32]) {
    for (block, floats) in floats.as_chunks_mut::<Q8_0_VALUES>().0.iter_mut().enumerate() {
        for first in (0..Q8_0_VALUES).step_by(L::COUNT) {
            // SAFETY: see the module's note.
            unsafe { L::store(floats.as_mut_ptr().add(first), load::<L>(format, row, block * Q8_0_VALUES + first)) };
        }
    }
}

/// Prefetches cannot fault, so the cell need not exist.
#[inline(always)]
pub(super) unsafe fn prefetch(cache: CacheRows, cell: usize, kv_head: usize) {
    let bytes = match cache.format {
        CacheFormat::F16 => 2 * cache.width,
        CacheFormat::Q8_0 => cache.width / Q8_0_VALUES * Q8_0_BYTES,
    };
    let row = cache.rows.row(cell, kv_head);
    let mut offset = 0;
    while offset < bytes {
        // SAFETY: see the module's note.
        unsafe {
            _mm_prefetch::<_MM_HINT_T1>(row.wrapping_add(offset).cast());
            _mm_prefetch::<_MM_HINT_T1>(row.wrapping_add(offset + 64).cast());
        }
        offset += 128;
    }
}

/// The next block's rows, in the order in which they lie. A block is read head by head, which memory serves slowly.
pub(super) struct Coming<'a> {
    cells: &'a [usize],
    kv_heads: Range<usize>,
    kv_head: usize,
}

impl<'a> Coming<'a> {
    pub(super) fn new(cells: &'a [usize], kv_heads: Range<usize>) -> Self {
        Self { cells, kv_head: kv_heads.start, kv_heads }
    }

    #[inline(always)]
    pub(super) unsafe fn prefetch_next(&mut self, cache: CacheRows) {
        let Some((&cell, later_cells)) = self.cells.split_first() else { return };
        // SAFETY: see the module's note.
        unsafe { prefetch(cache, cell, self.kv_head) };
        self.kv_head += 1;
        if self.kv_head == self.kv_heads.end {
            self.kv_head = self.kv_heads.start;
            self.cells = later_cells;
        }
    }
}
