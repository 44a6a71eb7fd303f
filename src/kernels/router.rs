//! The integer dot product behind route forecasts.

#[inline(always)]
fn portable(weights: &[i8], input: &[i16]) -> i32 {
    weights.iter().zip(input).fold(0, |sum, (&weight, &value)| sum.wrapping_add(i32::from(weight) * i32::from(value)))
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn with_avx2(weights: &[i8], input: &[i16]) -> i32 {
    portable(weights, input)
}

pub(crate) fn dot_i8_i16(weights: &[i8], input: &[i16]) -> i32 {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the CPU has AVX2.
        return unsafe { with_avx2(weights, input) };
    }
    portable(weights, input)
}
