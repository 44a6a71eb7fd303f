//! The host's `expf` of a block of values, mostly without calling it.
//!
//! glibc and musl work in double precision, to within 1.69 * 2^-34, and round once. So wherever the true value is
//! further than that from the middle between two floats, any accurate method rounds as they do.

use super::problem::BLOCK;

/// Other C libraries promise too little.
const IS_HOST_ACCURATE: bool = cfg!(target_os = "linux");
/// Of a double, which rounding to a float drops.
const DROPPED_BITS: u32 = 29;
/// In a double's last places. The host's error is under 2^20 of those, and ours under 2^17.
const DOUBT: u64 = (1 << 20) + (1 << 17);
/// Below this, a result is subnormal and rounds at another bit.
const LEAST: f32 = -87.0;
/// Adding it leaves an integer in a double's low bits.
const ROUNDER: f64 = 6_755_399_441_055_744.0;
const FACTORIALS: [f64; 10] = [362_880.0, 40_320.0, 5_040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0];

/// For values that are not above zero.
#[inline(always)]
pub(super) fn of_block(values: &[f32; BLOCK], host: extern "C" fn(f32) -> f32) -> [f32; BLOCK] {
    let mut results = [0.0; BLOCK];
    let mut doubtful = 0_u32;
    for (index, (result, &value)) in results.iter_mut().zip(values).enumerate() {
        let precise = in_double(f64::from(value));
        let from_doubt = precise.to_bits().wrapping_add(DOUBT + (1 << (DROPPED_BITS - 1))) % (1 << DROPPED_BITS);
        let is_sure = IS_HOST_ACCURATE & (value >= LEAST) & (from_doubt > 2 * DOUBT);
        *result = precise as f32;
        doubtful |= u32::from(!is_sure) << index;
    }
    while doubtful != 0 {
        let index = doubtful.trailing_zeros() as usize;
        results[index] = host(values[index]);
        doubtful &= doubtful - 1;
    }
    results
}

/// It writes x as n ln 2 + r, takes Taylor's series for e^r, and adds n to its exponent.
#[inline(always)]
fn in_double(x: f64) -> f64 {
    let rounded = x.mul_add(std::f64::consts::LOG2_E, ROUNDER);
    let r = (rounded - ROUNDER).mul_add(-std::f64::consts::LN_2, x);
    let mut series = 0.0_f64;
    for factorial in FACTORIALS {
        series = series.mul_add(r, 1.0 / factorial);
    }
    f64::from_bits(series.to_bits().wrapping_add(rounded.to_bits() << 52))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::x86::can_test_avx2;

    extern "C" fn host(x: f32) -> f32 {
        x.exp()
    }

    #[target_feature(enable = "avx2,fma")]
    fn compare(step: usize) {
        for first in ((-0.0_f32).to_bits()..=f32::NEG_INFINITY.to_bits() - BLOCK as u32 + 1).step_by(step * BLOCK) {
            let values = std::array::from_fn(|index| f32::from_bits(first + index as u32));
            assert_eq!(of_block(&values, host), values.map(|value| host(value)), "{values:?}");
        }
    }

    #[test]
    fn a_sample_of_floats_gets_the_hosts_bits() {
        if can_test_avx2() {
            // SAFETY: the CPU has those sets.
            unsafe { compare(101) };
        }
    }

    #[test]
    #[ignore = "slow"]
    fn every_float_gets_the_hosts_bits() {
        if can_test_avx2() {
            // SAFETY: the CPU has those sets.
            unsafe { compare(1) };
        }
    }
}
