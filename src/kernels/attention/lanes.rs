//! Registers of floats, as wide as the host's.
//!
//! Every function here needs the CPU to have its set, and its pointers to cover a register.

use std::arch::x86_64::*;

use super::exponential;
use crate::kernels::isa::intrinsics;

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
    /// Of values that are not above zero.
    unsafe fn exp(x: Self::Floats) -> Self::Floats;
    /// The sum of each of the first `COUNT` registers, in the order in which the host ends a dot product.
    unsafe fn sum_each(registers: &[Self::Floats; MOST_LANES]) -> Self::Floats;
}

pub(super) struct Eight;
pub(super) struct Sixteen;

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
        exp(x: __m256) -> __m256 = exponential::of_eight(x);
    }

    /// Halves, then neighbours twice.
    #[inline(always)]
    unsafe fn sum_each(registers: &[__m256; MOST_LANES]) -> __m256 {
        // SAFETY: see the module's note.
        unsafe {
            let mut fours = [registers[0]; 4];
            for (index, four) in fours.iter_mut().enumerate() {
                let (a, b) = (registers[index], registers[index + 4]);
                *four = _mm256_add_ps(_mm256_permute2f128_ps::<0x20>(a, b), _mm256_permute2f128_ps::<0x31>(a, b));
            }
            _mm256_hadd_ps(_mm256_hadd_ps(fours[0], fours[1]), _mm256_hadd_ps(fours[2], fours[3]))
        }
    }
}

/// Adds two shuffles of two registers.
macro_rules! fold {
    ($shuffle:ident, $first:literal, $second:literal, $a:expr, $b:expr) => {
        _mm512_add_ps($shuffle::<$first>($a, $b), $shuffle::<$second>($a, $b))
    };
}

impl Lanes for Sixteen {
    type Floats = __m512;
    const COUNT: usize = 16;
    intrinsics! {
        splat(value: f32) -> __m512 = _mm512_set1_ps(value);
        load(at: *const f32) -> __m512 = _mm512_loadu_ps(at);
        load_halves(at: *const u8) -> __m512 = _mm512_cvtph_ps(_mm256_loadu_si256(at.cast()));
        load_bytes(at: *const u8) -> __m512 = _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(at.cast())));
        store(at: *mut f32, floats: __m512) = _mm512_storeu_ps(at, floats);
        add(a: __m512, b: __m512) -> __m512 = _mm512_add_ps(a, b);
        sub(a: __m512, b: __m512) -> __m512 = _mm512_sub_ps(a, b);
        mul(a: __m512, b: __m512) -> __m512 = _mm512_mul_ps(a, b);
        max(a: __m512, b: __m512) -> __m512 = _mm512_max_ps(a, b);
        mul_add(a: __m512, b: __m512, c: __m512) -> __m512 = _mm512_fmadd_ps(a, b, c);
        exp(x: __m512) -> __m512 = exponential::of_sixteen(x);
    }

    /// Halves, four times over.
    #[inline(always)]
    unsafe fn sum_each(registers: &[__m512; MOST_LANES]) -> __m512 {
        // SAFETY: see the module's note.
        unsafe {
            let mut fours = [registers[0]; 4];
            for (index, four) in fours.iter_mut().enumerate() {
                let low = fold!(_mm512_shuffle_f32x4, 0x44, 0xee, registers[index], registers[index + 4]);
                let high = fold!(_mm512_shuffle_f32x4, 0x44, 0xee, registers[index + 8], registers[index + 12]);
                *four = fold!(_mm512_shuffle_f32x4, 0x88, 0xdd, low, high);
            }
            let low = fold!(_mm512_shuffle_ps, 0x44, 0xee, fours[0], fours[1]);
            let high = fold!(_mm512_shuffle_ps, 0x44, 0xee, fours[2], fours[3]);
            fold!(_mm512_shuffle_ps, 0x88, 0xdd, low, high)
        }
    }
}
