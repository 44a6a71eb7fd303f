//! Transposes of 32-bit lanes, in registers. Each needs the CPU to have its set.
#![allow(clippy::needless_range_loop, reason = "loops of constant length are what the compiler unrolls into registers")]

use std::arch::x86_64::*;

#[inline(always)]
pub(super) unsafe fn eight_by_eight(rows: [__m256i; 8]) -> [__m256i; 8] {
    let (mut pairs, mut quads, mut columns) = (rows, rows, rows);
    // SAFETY: see the module's note.
    unsafe {
        for at in [0, 2, 4, 6] {
            pairs[at] = _mm256_unpacklo_epi32(rows[at], rows[at + 1]);
            pairs[at + 1] = _mm256_unpackhi_epi32(rows[at], rows[at + 1]);
        }
        for (to, from) in [(0, 0), (2, 1), (4, 4), (6, 5)] {
            quads[to] = _mm256_unpacklo_epi64(pairs[from], pairs[from + 2]);
            quads[to + 1] = _mm256_unpackhi_epi64(pairs[from], pairs[from + 2]);
        }
        for at in 0..4 {
            columns[at] = _mm256_permute2x128_si256::<0x20>(quads[at], quads[at + 4]);
            columns[at + 4] = _mm256_permute2x128_si256::<0x31>(quads[at], quads[at + 4]);
        }
    }
    columns
}

/// In each half of the registers.
#[inline(always)]
pub(super) unsafe fn eight_by_eight_twice(rows: [__m512i; 8]) -> [__m512i; 8] {
    // SAFETY: see the module's note.
    unsafe {
        let mut fours = rows;
        for first in [0, 4] {
            let low = _mm512_unpacklo_epi32(rows[first], rows[first + 1]);
            let high = _mm512_unpackhi_epi32(rows[first], rows[first + 1]);
            let next_low = _mm512_unpacklo_epi32(rows[first + 2], rows[first + 3]);
            let next_high = _mm512_unpackhi_epi32(rows[first + 2], rows[first + 3]);
            fours[first] = _mm512_unpacklo_epi64(low, next_low);
            fours[first + 1] = _mm512_unpackhi_epi64(low, next_low);
            fours[first + 2] = _mm512_unpacklo_epi64(high, next_high);
            fours[first + 3] = _mm512_unpackhi_epi64(high, next_high);
        }
        let even_quarters = _mm512_setr_epi64(0, 1, 8, 9, 4, 5, 12, 13);
        let odd_quarters = _mm512_setr_epi64(2, 3, 10, 11, 6, 7, 14, 15);
        let mut columns = fours;
        for lane in 0..4 {
            columns[lane] = _mm512_permutex2var_epi64(fours[lane], even_quarters, fours[lane + 4]);
            columns[lane + 4] = _mm512_permutex2var_epi64(fours[lane], odd_quarters, fours[lane + 4]);
        }
        columns
    }
}

#[inline(always)]
pub(super) unsafe fn sixteen_by_sixteen(rows: [__m512i; 16]) -> [__m512i; 16] {
    let mut left = [rows[0]; 8];
    let mut right = left;
    let mut columns = rows;
    // SAFETY: see the module's note.
    unsafe {
        for row in 0..8 {
            left[row] = _mm512_shuffle_i64x2::<0x44>(rows[row], rows[row + 8]);
            right[row] = _mm512_shuffle_i64x2::<0xee>(rows[row], rows[row + 8]);
        }
        columns[..8].copy_from_slice(&eight_by_eight_twice(left));
        columns[8..].copy_from_slice(&eight_by_eight_twice(right));
    }
    columns
}
