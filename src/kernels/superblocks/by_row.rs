//! The host's order for a few tokens: eight float lanes for each row and token, and one fused multiply-add per superblock.

use std::arch::x86_64::*;

use super::formats::{Indices, Offsets, Superblock};
use super::input::{CODES_AT, INPUT_BYTES, SUMS_AT, VALUES};
use crate::kernels::isa::{fetch_ahead, splat_half, sum_four, sum_lanes};
use crate::kernels::product::{MAX_WIDTH, Product};

/// The compiler leaves a long body in a loop, and then works out its constants each time round.
macro_rules! unrolled {
    ($index:ident in [$($value:literal)*] $body:block) => {$({ let $index: usize = $value; $body })*};
}

/// Every row times `T` tokens from `first` on. Returns `T`.
#[inline(always)]
pub(crate) unsafe fn sweep<S: Superblock, const T: usize>(product: &Product, first: usize) -> usize {
    let inputs: [*const u8; T] = std::array::from_fn(|token| product.inputs[first + token]);
    // SAFETY: the caller vouches for the CPU and the product.
    unsafe {
        let mut indices = [[_mm256_setzero_si256(); _]; MAX_WIDTH / VALUES];
        for row in 0..product.rows {
            // A whole row ahead, as a load that closely follows its store has to wait.
            for number in 0..product.width / VALUES {
                S::unpack_indices(
                    product.weights.add(row * product.row_stride + number * S::BYTES),
                    &mut indices[number],
                );
            }
            let (mut sums, mut min_sums) = ([_mm256_setzero_ps(); T], [_mm_setzero_ps(); T]);
            let mut eighth_sums = sums;
            for number in 0..product.width / VALUES {
                let block = product.weights.add(row * product.row_stride + number * S::BYTES);
                fetch_ahead(block, S::BYTES);
                let inputs = inputs.map(|input| input.add(number * INPUT_BYTES));
                let [scales, mins] = S::scales_and_mins(block);
                let [dots, eighths] = scaled_dots::<S, T>(block, &indices[number], scales, inputs);
                for token in 0..T {
                    let input_scale = _mm256_set1_ps(inputs[token].cast::<f32>().read_unaligned());
                    let group_sums = _mm256_loadu_si256(inputs[token].add(SUMS_AT).cast());
                    let (mut dots, scale) = (dots[token], _mm256_mul_ps(input_scale, S::d(block)));
                    match S::OFFSETS {
                        Offsets::None | Offsets::BiasByCode(_) | Offsets::Signs(_) => {}
                        Offsets::EighthsInEight => {
                            eighth_sums[token] =
                                _mm256_fmadd_ps(scale, _mm256_cvtepi32_ps(eighths[token]), eighth_sums[token]);
                        }
                        Offsets::EighthsInOne => {
                            let eight = _mm256_madd_epi16(_mm256_sign_epi16(scales, S::group_signs(block)), group_sums);
                            subtract_mins::<S>(scale, eight, &mut sums[token], &mut min_sums[token]);
                        }
                        Offsets::BiasByGroup(bias) => {
                            let biases = _mm256_mullo_epi16(scales, _mm256_set1_epi16(bias.into()));
                            dots = _mm256_sub_epi32(dots, _mm256_madd_epi16(biases, group_sums));
                        }
                        _ => {
                            let scale = _mm256_mul_ps(input_scale, splat_half(block.add(S::D_AT + 2)));
                            let eight = _mm256_madd_epi16(mins, group_sums);
                            subtract_mins::<S>(scale, eight, &mut sums[token], &mut min_sums[token]);
                        }
                    }
                    sums[token] = _mm256_fmadd_ps(scale, _mm256_cvtepi32_ps(dots), sums[token]);
                }
            }
            for token in 0..T {
                product.outputs[first + token].add(row).write(match S::OFFSETS {
                    Offsets::MinsInFour => sum_lanes(sums[token]) + sum_four(min_sums[token]),
                    Offsets::MinsInOne => sum_lanes(sums[token]) + _mm_cvtss_f32(min_sums[token]),
                    Offsets::Signs(_) => S::FACTOR * sum_lanes(sums[token]),
                    Offsets::EighthsInOne => _mm_cvtss_f32(min_sums[token]).mul_add(-S::FACTOR, sum_lanes(sums[token])),
                    Offsets::EighthsInEight => sum_lanes(eighth_sums[token]).mul_add(S::FACTOR, sum_lanes(sums[token])),
                    _ => sum_lanes(sums[token]),
                });
            }
        }
    }
    T
}

/// For each token, eight integer lanes: lane `i` has bytes `4 * i` to `4 * i + 3` of every 32. Then the same of the eighths.
#[inline(always)]
pub(super) unsafe fn scaled_dots<S: Superblock, const T: usize>(
    block: *const u8,
    indices: &Indices,
    scales: __m256i,
    inputs: [*const u8; T],
) -> [[__m256i; T]; 2] {
    // SAFETY: the caller vouches for the CPU, the superblock and the inputs.
    unsafe {
        let [mut dots, mut eighths] = [[_mm256_setzero_si256(); T]; 2];
        let ones = _mm256_set1_epi8(1);
        let halves =
            [_mm256_permute2x128_si256::<0x00>(scales, scales), _mm256_permute2x128_si256::<0x11>(scales, scales)];
        unrolled!(index in [0 1 2 3 4 5 6 7] {
            let spread = |group: usize| (0x0100 + 0x0202 * (group % 8) as i64) * 0x0001_0001_0001_0001;
            let (low, high) = (spread(2 * index), spread(2 * index + 1));
            let scale = _mm256_shuffle_epi8(halves[index / 4], _mm256_set_epi64x(high, high, low, low));
            let codes = S::codes(block, index, indices.as_ptr().cast());
            for token in 0..T {
                let input = _mm256_loadu_si256(inputs[token].add(CODES_AT + 32 * index).cast());
                let pairs = match S::OFFSETS {
                    Offsets::None => _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(input, codes)),
                    Offsets::BiasByCode(bias) => _mm256_sub_epi16(
                        _mm256_maddubs_epi16(codes, input),
                        _mm256_maddubs_epi16(_mm256_set1_epi8(bias), input),
                    ),
                    Offsets::Signs(_) => _mm256_maddubs_epi16(codes, _mm256_sign_epi8(input, S::signs(block, index))),
                    Offsets::EighthsInOne | Offsets::EighthsInEight => {
                        _mm256_maddubs_epi16(ones, _mm256_sign_epi8(input, codes))
                    }
                    _ => _mm256_maddubs_epi16(codes, input),
                };
                if S::OFFSETS == Offsets::EighthsInEight {
                    let pairs = _mm256_maddubs_epi16(ones, _mm256_sign_epi8(input, S::signs(block, index)));
                    eighths[token] = _mm256_add_epi32(eighths[token], _mm256_madd_epi16(scale, pairs));
                }
                // Where there is VNNI, the compiler makes these two one instruction.
                dots[token] = _mm256_add_epi32(dots[token], _mm256_madd_epi16(scale, pairs));
            }
        });
        [dots, eighths]
    }
}

/// `eight` has the minimums' products for each 32 weights.
#[inline(always)]
unsafe fn subtract_mins<S: Superblock>(scale: __m256, eight: __m256i, sums: &mut __m256, min_sums: &mut __m128) {
    // SAFETY: the caller vouches for AVX2 and FMA.
    unsafe {
        if S::OFFSETS == Offsets::MinsInSums {
            *sums = _mm256_fnmadd_ps(scale, _mm256_cvtepi32_ps(eight), *sums);
            return;
        }
        let mut products = _mm_hadd_epi32(_mm256_castsi256_si128(eight), _mm256_extracti128_si256::<1>(eight));
        if S::OFFSETS != Offsets::MinsInFour {
            products = _mm_add_epi32(products, _mm_shuffle_epi32::<0b01_00_11_10>(products));
            products = _mm_add_epi32(products, _mm_shuffle_epi32::<0b10_11_00_01>(products));
        }
        *min_sums = _mm_fnmadd_ps(_mm256_castps256_ps128(scale), _mm_cvtepi32_ps(products), *min_sums);
    }
}
