//! The order of `tiled`, for a few tokens: it gives the same bits, and transposes nothing.

use std::arch::x86_64::*;

use super::by_row::scaled_dots;
use super::formats::{Offsets, Superblock};
use super::input::{INPUT_BYTES, SUMS_AT, VALUES};
use crate::kernels::isa::{fetch_ahead, splat_half};
use crate::kernels::product::{MAX_WIDTH, Product};

/// Every row times `T` tokens from `first` on. Returns `T`.
#[inline(always)]
pub(super) unsafe fn sweep<S: Superblock, const T: usize>(product: &Product, first: usize) -> usize {
    let inputs: [*const u8; T] = std::array::from_fn(|token| product.inputs[first + token]);
    let superblocks = product.width / VALUES;
    // SAFETY: the caller vouches for the CPU and the product.
    unsafe {
        let mut indices = [[_mm256_setzero_si256(); _]; MAX_WIDTH / VALUES];
        for row in 0..product.rows {
            let weights = product.weights.add(row * product.row_stride);
            // A whole row ahead, as a load that closely follows its store has to wait.
            for number in 0..superblocks {
                S::unpack_indices(weights.add(number * S::BYTES), &mut indices[number]);
            }
            let mut totals = [0.0; T];
            for number in 0..superblocks {
                let block = weights.add(number * S::BYTES);
                fetch_ahead(block, S::BYTES);
                let inputs = inputs.map(|input| input.add(number * INPUT_BYTES));
                let [scales, mins] = S::scales_and_mins(block);
                let [dots, eighths] = scaled_dots::<S, T>(block, &indices[number], scales, inputs);
                for token in 0..T {
                    let lanes = Lanes { dots: dots[token], eighths: eighths[token], scales, mins };
                    let input_scale = inputs[token].cast::<f32>().read_unaligned();
                    totals[token] = lanes.sum::<S>(block, inputs[token]).mul_add(input_scale, totals[token]);
                }
            }
            for token in 0..T {
                product.outputs[first + token].add(row).write(totals[token]);
            }
        }
    }
    T
}

/// One superblock times one token, in eight integer lanes.
struct Lanes {
    dots: __m256i,
    eighths: __m256i,
    scales: __m256i,
    mins: __m256i,
}

impl Lanes {
    /// Before the input's scale.
    #[inline(always)]
    unsafe fn sum<S: Superblock>(self, block: *const u8, input: *const u8) -> f32 {
        let Self { dots, eighths, scales, mins } = self;
        // SAFETY: the caller vouches for the CPU, the superblock and the input.
        unsafe {
            let group_sums = _mm256_loadu_si256(input.add(SUMS_AT).cast());
            let d = _mm256_cvtss_f32(S::d(block)) * S::FACTOR;
            let signed = match S::OFFSETS {
                Offsets::None | Offsets::BiasByCode(_) | Offsets::Signs(_) => dots,
                Offsets::BiasByGroup(bias) => {
                    let biases = _mm256_mullo_epi16(scales, _mm256_set1_epi16(bias.into()));
                    _mm256_sub_epi32(dots, _mm256_madd_epi16(biases, group_sums))
                }
                Offsets::EighthsInEight => _mm256_add_epi32(_mm256_slli_epi32::<3>(dots), eighths),
                Offsets::EighthsInOne => {
                    let eighths = _mm256_madd_epi16(_mm256_sign_epi16(scales, S::group_signs(block)), group_sums);
                    _mm256_add_epi32(_mm256_slli_epi32::<3>(dots), eighths)
                }
                Offsets::MinsInSums | Offsets::MinsInFour | Offsets::MinsInOne => {
                    let dmin = _mm256_cvtss_f32(splat_half(block.add(S::D_AT + 2)));
                    let [dot, offset] = sum_both(dots, _mm256_madd_epi16(mins, group_sums));
                    return (-dmin).mul_add(offset, d * dot);
                }
            };
            d * sum_both(signed, signed)[0]
        }
    }
}

#[inline(always)]
unsafe fn sum_both(first: __m256i, second: __m256i) -> [f32; 2] {
    // SAFETY: the caller vouches for AVX2.
    unsafe {
        let eight = _mm256_add_epi32(_mm256_unpacklo_epi32(first, second), _mm256_unpackhi_epi32(first, second));
        let four = _mm_add_epi32(_mm256_castsi256_si128(eight), _mm256_extracti128_si256::<1>(eight));
        let two = _mm_cvtepi32_ps(_mm_add_epi32(four, _mm_unpackhi_epi64(four, four)));
        [_mm_cvtss_f32(two), _mm_cvtss_f32(_mm_movehdup_ps(two))]
    }
}
