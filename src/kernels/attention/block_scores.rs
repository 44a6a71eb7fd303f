//! The host's dot products of a few queries with a block of one KV head's keys.
//!
//! Every function here needs the CPU to have its set, and its rows to be readable.
#![allow(clippy::needless_range_loop, reason = "loops of constant length are what the compiler unrolls into registers")]

use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use super::cache_rows::{Coming, Q8_0_BYTES, Q8_0_VALUES, SCALE_BYTES};
use super::lanes::{Lanes, MOST_LANES};
use super::problem::{BLOCK, CacheRows, MAX_HEAD_WIDTH};
use crate::kernels::isa::{Float, Int, Isa, Registers, splat_half};

/// The host's dot product of halves has this many running sums, of a register each.
const SUMS: usize = 4;
/// That of Q8_0 has one, of this many lanes.
const Q8_0_LANES: usize = 8;

pub(super) type Rows = [*const u8; BLOCK];

/// For F16 keys and queries of floats. `P` positions share each load of a query, and `H` heads each conversion of a key.
#[inline(always)]
pub(super) unsafe fn of_halves<L: Lanes, const H: usize, const P: usize>(
    keys: CacheRows,
    rows: &Rows,
    coming: &mut Coming,
    queries: &[*const u8],
    dots: &mut [[f32; BLOCK]],
) {
    let queries = &queries[..H];
    // SAFETY: see the module's note. Lanes are written before they are read.
    unsafe {
        for first in (0..BLOCK).step_by(L::COUNT) {
            let mut folded = [[MaybeUninit::uninit(); MOST_LANES]; H];
            for lane in (0..L::COUNT).step_by(P) {
                for _ in 0..P {
                    coming.prefetch_next(keys);
                }
                let rows = &rows[first + lane..][..P];
                let low = pair_of_sums::<L, H, P>(rows, queries, keys.width, 0);
                let high = pair_of_sums::<L, H, P>(rows, queries, keys.width, 2);
                for head in 0..H {
                    for position in 0..P {
                        folded[head][lane + position].write(L::add(low[head][position], high[head][position]));
                    }
                }
            }
            for head in 0..H {
                L::store(dots[head].as_mut_ptr().add(first), L::sum_each(folded[head][..L::COUNT].assume_init_ref()));
            }
        }
    }
}

/// Running sum `first` plus the next, by head and position. Widths are multiples of `SUMS` registers.
#[inline(always)]
unsafe fn pair_of_sums<L: Lanes, const H: usize, const P: usize>(
    rows: &[*const u8],
    queries: &[*const u8],
    width: usize,
    first: usize,
) -> [[L::Floats; P]; H] {
    // SAFETY: see the module's note.
    unsafe {
        let mut sums = [[[L::splat(0.0); P]; H]; 2];
        let mut start = first * L::COUNT;
        loop {
            for sum in 0..2 {
                let column = start + sum * L::COUNT;
                let mut keys = [L::splat(0.0); P];
                for position in 0..P {
                    keys[position] = L::load_halves(rows[position].add(2 * column));
                }
                for head in 0..H {
                    let query = L::load(queries[head].cast::<f32>().add(column));
                    for position in 0..P {
                        sums[sum][head][position] = L::mul_add(keys[position], query, sums[sum][head][position]);
                    }
                }
            }
            start += SUMS * L::COUNT;
            if start >= width {
                break;
            }
        }
        let [mut pairs, second] = sums;
        for head in 0..H {
            for position in 0..P {
                pairs[head][position] = L::add(pairs[head][position], second[head][position]);
            }
        }
        pairs
    }
}

/// One Q8_0 block of a register's worth of keys. A lane is a position, so no sum crosses lanes.
struct Strip<I: Isa> {
    magnitudes: [Int<I>; Q8_0_LANES],
    signs: [<I::R as Registers>::Signs; Q8_0_LANES],
    scales: Float<I>,
}

impl<I: Isa> Strip<I> {
    #[inline(always)]
    unsafe fn of(rows: &[*const u8], offset: usize) -> Self {
        let high = 8 * (I::R::HALVES - 1);
        // SAFETY: see the module's note.
        unsafe {
            let mut codes = [I::R::splat(0); 8];
            for row in 0..8 {
                let low_codes = _mm256_loadu_si256(rows[row].add(offset + SCALE_BYTES).cast());
                codes[row] =
                    I::R::join(low_codes, _mm256_loadu_si256(rows[high + row].add(offset + SCALE_BYTES).cast()));
            }
            let codes = I::R::transpose(codes);
            let scales = I::R::join_floats(scales_of(rows, offset), scales_of(&rows[high..], offset));
            let mut strip = Self { magnitudes: codes, signs: [I::R::signs8(codes[0]); _], scales };
            for lane in 0..Q8_0_LANES {
                strip.magnitudes[lane] = I::R::abs8(codes[lane]);
                strip.signs[lane] = I::R::signs8(codes[lane]);
            }
            strip
        }
    }
}

#[inline(always)]
unsafe fn scales_of(rows: &[*const u8], offset: usize) -> __m256 {
    let mut halves = [0; 8];
    // SAFETY: see the module's note.
    unsafe {
        for row in 0..8 {
            halves[row] = rows[row].add(offset).cast::<u16>().read_unaligned();
        }
        _mm256_cvtph_ps(_mm_loadu_si128(halves.as_ptr().cast()))
    }
}

/// For Q8_0 keys and queries.
#[inline(always)]
pub(super) unsafe fn of_q8_0<I: Isa>(
    keys: CacheRows,
    rows: &Rows,
    coming: &mut Coming,
    queries: &[*const u8],
    dots: &mut [[f32; BLOCK]],
) {
    let positions = 8 * I::R::HALVES;
    let mut room = [const { MaybeUninit::<Strip<I>>::uninit() }; MAX_HEAD_WIDTH / Q8_0_VALUES];
    let room = &mut room[..keys.width / Q8_0_VALUES];
    // SAFETY: see the module's note. The strips that are read have just been written.
    unsafe {
        for first in (0..BLOCK).step_by(positions) {
            for (block, place) in room.iter_mut().enumerate() {
                place.write(Strip::of(&rows[first..][..positions], block * Q8_0_BYTES));
            }
            for (&query, dots) in queries.iter().zip(dots.iter_mut()) {
                for _ in 0..positions.div_ceil(queries.len()) {
                    coming.prefetch_next(keys);
                }
                I::R::store_floats(dots.as_mut_ptr().add(first), dot_strips(room.assume_init_ref(), query));
            }
        }
    }
}

/// The host has one fused multiply-add for each block, and then adds its lanes by halves.
#[inline(always)]
unsafe fn dot_strips<I: Isa>(strips: &[Strip<I>], query: *const u8) -> Float<I> {
    // SAFETY: see the module's note.
    unsafe {
        let mut sums = [I::R::splat_float(0.0); Q8_0_LANES];
        for (block, strip) in strips.iter().enumerate() {
            let query = query.add(block * Q8_0_BYTES);
            let scales = I::R::mul_floats(strip.scales, I::R::splat_float(_mm256_cvtss_f32(splat_half(query))));
            for lane in 0..Q8_0_LANES {
                let four = I::R::splat(query.add(SCALE_BYTES + 4 * lane).cast::<i32>().read_unaligned());
                let dots = I::dot4(strip.magnitudes[lane], I::R::apply_signs8(four, strip.signs[lane]));
                sums[lane] = I::R::fmadd(scales, I::R::to_floats(dots), sums[lane]);
            }
        }
        for half in [4, 2, 1] {
            for lane in 0..half {
                sums[lane] = I::R::add_floats(sums[lane], sums[lane + half]);
            }
        }
        sums[0]
    }
}
