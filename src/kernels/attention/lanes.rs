//! Registers of floats, as wide as the host's.
//!
//! Every function here needs the CPU to have its set, and its pointers to cover a register.

use std::arch::x86_64::*;
use std::mem::transmute;

use crate::kernels::isa::{intrinsics, sum_lanes};
use crate::kernels::transpose::{eight_by_eight, sixteen_by_sixteen};

/// The most lanes that a register has.
pub(super) const MOST_LANES: usize = 16;

pub(super) trait Lanes {
    type Floats: Copy;
    const COUNT: usize;
    unsafe fn splat(value: f32) -> Self::Floats;
    unsafe fn load(at: *const f32) -> Self::Floats;
    unsafe fn load_halves(at: *const u8) -> Self::Floats;
    unsafe fn load_bytes(at: *const u8) -> Self::Floats;
    unsafe fn store(at: *mut f32, floats: Self::Floats);
    unsafe fn add(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    unsafe fn sub(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    unsafe fn mul(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    unsafe fn max(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    unsafe fn mul_add(a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    unsafe fn any_above(floats: Self::Floats, limit: f32) -> bool;
    unsafe fn largest(floats: Self::Floats) -> f32;
    unsafe fn sum(floats: Self::Floats) -> f32;
    /// Of the first `COUNT` registers.
    unsafe fn transpose(rows: [Self::Floats; MOST_LANES]) -> [Self::Floats; MOST_LANES];
    /// The sum of each of `COUNT` registers, in the order in which the host ends a dot product.
    unsafe fn sum_each(registers: &[Self::Floats]) -> Self::Floats;
}

pub(super) struct Eight;
pub(super) struct Sixteen;

/// Adds two shuffles of two registers.
macro_rules! fold {
    ($add:ident, $shuffle:ident, $first:literal, $second:literal, $a:expr, $b:expr) => {
        $add($shuffle::<$first>($a, $b), $shuffle::<$second>($a, $b))
    };
}

impl Lanes for Eight {
    type Floats = __m256;
    const COUNT: usize = 8;
    intrinsics! {
        splat(value: f32) -> __m256 = _mm256_set1_ps(value);
        load(at: *const f32) -> __m256 = _mm256_loadu_ps(at);
        load_halves(at: *const u8) -> __m256 = _mm256_cvtph_ps(_mm_loadu_si128(at.cast()));
        load_bytes(at: *const u8) -> __m256 = _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(at.cast())));
        store(at: *mut f32, floats: __m256) = _mm256_storeu_ps(at, floats);
        add(a: __m256, b: __m256) -> __m256 = _mm256_add_ps(a, b);
        sub(a: __m256, b: __m256) -> __m256 = _mm256_sub_ps(a, b);
        mul(a: __m256, b: __m256) -> __m256 = _mm256_mul_ps(a, b);
        max(a: __m256, b: __m256) -> __m256 = _mm256_max_ps(a, b);
        mul_add(a: __m256, b: __m256, c: __m256) -> __m256 = _mm256_fmadd_ps(a, b, c);
        any_above(floats: __m256, limit: f32) -> bool =
            _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_GT_OQ>(floats, _mm256_set1_ps(limit))) != 0;
        largest(floats: __m256) -> f32 = transmute::<__m256, [f32; 8]>(floats).into_iter().fold(f32::MIN, f32::max);
        sum(floats: __m256) -> f32 = sum_lanes(floats);
    }

    #[inline(always)]
    unsafe fn transpose(rows: [__m256; MOST_LANES]) -> [__m256; MOST_LANES] {
        // SAFETY: see the module's note. Any bits are both floats and integers.
        unsafe {
            let [used, unused] = transmute::<[__m256; MOST_LANES], [[__m256i; 8]; 2]>(rows);
            transmute::<[[__m256i; 8]; 2], [__m256; MOST_LANES]>([eight_by_eight(used), unused])
        }
    }

    /// Halves, three times over.
    #[inline(always)]
    unsafe fn sum_each(registers: &[__m256]) -> __m256 {
        // SAFETY: see the module's note.
        unsafe {
            let mut fours = [registers[0]; 4];
            for (index, four) in fours.iter_mut().enumerate() {
                let (a, b) = (registers[index], registers[index + 4]);
                *four = _mm256_add_ps(_mm256_permute2f128_ps::<0x20>(a, b), _mm256_permute2f128_ps::<0x31>(a, b));
            }
            let low = fold!(_mm256_add_ps, _mm256_shuffle_ps, 0x44, 0xee, fours[0], fours[1]);
            let high = fold!(_mm256_add_ps, _mm256_shuffle_ps, 0x44, 0xee, fours[2], fours[3]);
            fold!(_mm256_add_ps, _mm256_shuffle_ps, 0x88, 0xdd, low, high)
        }
    }
}

impl Lanes for Sixteen {
    type Floats = __m512;
    const COUNT: usize = 16;
    intrinsics! {
        splat(value: f32) -> __m512 = _mm512_set1_ps(value);
        load(at: *const f32) -> __m512 = _mm512_loadu_ps(at);
        load_halves(at: *const u8) -> __m512 = _mm512_cvt_roundph_ps::<_MM_FROUND_CUR_DIRECTION>(_mm256_loadu_si256(at.cast()));
        load_bytes(at: *const u8) -> __m512 = _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(at.cast())));
        store(at: *mut f32, floats: __m512) = _mm512_storeu_ps(at, floats);
        add(a: __m512, b: __m512) -> __m512 = _mm512_add_ps(a, b);
        sub(a: __m512, b: __m512) -> __m512 = _mm512_sub_ps(a, b);
        mul(a: __m512, b: __m512) -> __m512 = _mm512_mul_ps(a, b);
        max(a: __m512, b: __m512) -> __m512 = _mm512_max_ps(a, b);
        mul_add(a: __m512, b: __m512, c: __m512) -> __m512 = _mm512_fmadd_ps(a, b, c);
        any_above(floats: __m512, limit: f32) -> bool = _mm512_cmp_ps_mask::<_CMP_GT_OQ>(floats, _mm512_set1_ps(limit)) != 0;
        largest(floats: __m512) -> f32 = _mm512_reduce_max_ps(floats);
        sum(floats: __m512) -> f32 = _mm512_reduce_add_ps(floats);
    }

    #[inline(always)]
    unsafe fn transpose(rows: [__m512; MOST_LANES]) -> [__m512; MOST_LANES] {
        // SAFETY: see the module's note. Any bits are both floats and integers.
        unsafe {
            let columns = sixteen_by_sixteen(transmute::<[__m512; MOST_LANES], [__m512i; MOST_LANES]>(rows));
            transmute::<[__m512i; MOST_LANES], [__m512; MOST_LANES]>(columns)
        }
    }

    /// Halves, four times over.
    #[inline(always)]
    unsafe fn sum_each(registers: &[__m512]) -> __m512 {
        // SAFETY: see the module's note.
        unsafe {
            let mut fours = [registers[0]; 4];
            for (index, four) in fours.iter_mut().enumerate() {
                let low =
                    fold!(_mm512_add_ps, _mm512_shuffle_f32x4, 0x44, 0xee, registers[index], registers[index + 4]);
                let high =
                    fold!(_mm512_add_ps, _mm512_shuffle_f32x4, 0x44, 0xee, registers[index + 8], registers[index + 12]);
                *four = fold!(_mm512_add_ps, _mm512_shuffle_f32x4, 0x88, 0xdd, low, high);
            }
            let low = fold!(_mm512_add_ps, _mm512_shuffle_ps, 0x44, 0xee, fours[0], fours[1]);
            let high = fold!(_mm512_add_ps, _mm512_shuffle_ps, 0x44, 0xee, fours[2], fours[3]);
            fold!(_mm512_add_ps, _mm512_shuffle_ps, 0x88, 0xdd, low, high)
        }
    }
}
