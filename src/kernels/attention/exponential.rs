//! The host's vector exponential, for values below 80. Its constants and its order decide the bits.
//!
//! It writes x as n ln 2 + r, takes a polynomial for e^r, and multiplies that by 2^n. Both functions need their sets.

use std::arch::x86_64::*;

use super::lanes::{Eight, Lanes, Sixteen};
use crate::kernels::isa::intrinsics;

/// Adding it leaves an integer in a float's low bits.
const ROUNDER: f32 = 12_582_912.0;
const LN_2_HIGH: f32 = f32::from_bits(0x3f31_7200);
const LN_2_LOW: f32 = f32::from_bits(0x35bf_be8e);
/// Of r, r^2, and so on.
const COEFFICIENTS: [f32; 5] = [
    f32::from_bits(0x3f7f_fff6),
    f32::from_bits(0x3eff_fedb),
    f32::from_bits(0x3e2a_af33),
    f32::from_bits(0x3d2b_9f17),
    f32::from_bits(0x3c07_2010),
];
/// Below two to this power, the result is zero.
const LEAST_POWER: f32 = -192.0;
const LEAST_NORMAL_POWER: f32 = -126.0;

pub(super) trait Exponential: Lanes {
    unsafe fn exp(x: Self::Floats) -> Self::Floats;
}

impl Exponential for Eight {
    intrinsics! { exp(x: __m256) -> __m256 = of_eight(x); }
}

impl Exponential for Sixteen {
    intrinsics! { exp(x: __m512) -> __m512 = of_sixteen(x); }
}

/// e^r is `1 + COEFFICIENTS[0] * r + r^2 * tail`.
struct Reduced<L: Lanes> {
    power: L::Floats,
    r: L::Floats,
    r_squared: L::Floats,
    tail: L::Floats,
}

#[inline(always)]
unsafe fn reduce<L: Lanes>(x: L::Floats) -> Reduced<L> {
    // SAFETY: see the module's note.
    unsafe {
        let rounded = L::mul_add(x, L::splat(std::f32::consts::LOG2_E), L::splat(ROUNDER));
        let power = L::sub(rounded, L::splat(ROUNDER));
        let nearly_r = L::mul_add(power, L::splat(-LN_2_HIGH), x);
        let r = L::mul_add(power, L::splat(-LN_2_LOW), nearly_r);
        let r_squared = L::mul(r, r);
        let high = L::mul_add(L::splat(COEFFICIENTS[4]), r, L::splat(COEFFICIENTS[3]));
        let low = L::mul_add(L::splat(COEFFICIENTS[2]), r, L::splat(COEFFICIENTS[1]));
        Reduced { power, r, r_squared, tail: L::mul_add(high, r_squared, low) }
    }
}

#[inline(always)]
unsafe fn of_sixteen(x: __m512) -> __m512 {
    // SAFETY: see the module's note.
    unsafe {
        let Reduced { power, r, r_squared, tail } = reduce::<Sixteen>(x);
        let head = _mm512_fmadd_ps(_mm512_set1_ps(COEFFICIENTS[0]), r, _mm512_set1_ps(1.0));
        let is_in_range = _mm512_cmp_ps_mask::<_CMP_NLT_UQ>(power, _mm512_set1_ps(LEAST_POWER));
        _mm512_maskz_scalef_ps(is_in_range, _mm512_fmadd_ps(tail, r_squared, head), power)
    }
}

/// For powers that give a normal number.
#[inline(always)]
unsafe fn two_to_the(power: __m256) -> __m256 {
    // SAFETY: see the module's note.
    unsafe {
        let biased = _mm256_add_epi32(_mm256_cvtps_epi32(power), _mm256_set1_epi32(127));
        _mm256_castsi256_ps(_mm256_slli_epi32::<23>(biased))
    }
}

#[inline(always)]
unsafe fn of_eight(x: __m256) -> __m256 {
    // The host reaches subnormal results in two steps, the second of this size.
    const SECOND_STEP: f32 = -125.0;
    // SAFETY: see the module's note.
    unsafe {
        let Reduced { power, r, r_squared, tail } = reduce::<Eight>(x);
        let less_one = _mm256_fmadd_ps(tail, r_squared, _mm256_mul_ps(_mm256_set1_ps(COEFFICIENTS[0]), r));
        let is_in_range = _mm256_cmp_ps::<_CMP_NLT_UQ>(power, _mm256_set1_ps(LEAST_POWER));
        let is_subnormal = _mm256_cmp_ps::<_CMP_LT_OQ>(power, _mm256_set1_ps(LEAST_NORMAL_POWER));
        let second_step = _mm256_and_ps(is_subnormal, _mm256_set1_ps(SECOND_STEP));
        let scale = two_to_the(_mm256_sub_ps(power, second_step));
        let result = _mm256_mul_ps(_mm256_fmadd_ps(less_one, scale, scale), two_to_the(second_step));
        _mm256_and_ps(is_in_range, result)
    }
}
