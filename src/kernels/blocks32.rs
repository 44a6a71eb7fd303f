//! Formats with blocks of 32 weights and one scale, times Q8_0 inputs.
//!
//! For each row and token the host keeps eight float lanes, and adds each block to them with one fused multiply-add.
//! So do we, but a block is unpacked once for several tokens, and several rows hide each other's latency.

use std::arch::x86_64::*;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

use super::x86::{Format, Isa, splat_half, sum_lanes};
use super::{MAX_WIDTH, Product};

const VALUES: usize = 32;
const INPUT_BYTES: usize = 34;
/// How far ahead of the arithmetic the weights are fetched.
const PREFETCH_BYTES: usize = 4096;

/// Its functions need AVX2, F16C and a readable block.
pub trait Block {
    const BYTES: usize;
    /// The host keeps this many running sums, and gives blocks to them in turn.
    const SUMS: usize;
    unsafe fn values(block: *const u8) -> __m256i;
    #[inline(always)]
    unsafe fn scale(block: *const u8) -> __m256 {
        // SAFETY: see the trait.
        unsafe { splat_half(block) }
    }
}

/// Sixteen bytes' low nibbles, then their high ones.
#[inline(always)]
unsafe fn nibbles(at: *const u8) -> __m256i {
    // SAFETY: the caller vouches for AVX2 and sixteen readable bytes.
    unsafe {
        let twice = _mm256_broadcastsi128_si256(_mm_loadu_si128(at.cast()));
        _mm256_and_si256(_mm256_srlv_epi64(twice, _mm256_set_epi64x(4, 4, 0, 0)), _mm256_set1_epi8(15))
    }
}

#[inline(always)]
unsafe fn look_up(table: &[i8; 16], indices: __m256i) -> __m256i {
    // SAFETY: the caller vouches for AVX2.
    unsafe { _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast())), indices) }
}

pub struct Q8_0;
pub struct Q4_0;
pub struct Q5_0;
pub struct Iq4Nl;
pub struct Mxfp4;

impl Block for Q8_0 {
    const BYTES: usize = 34;
    const SUMS: usize = 1;
    #[inline(always)]
    unsafe fn values(block: *const u8) -> __m256i {
        // SAFETY: see the trait.
        unsafe { _mm256_loadu_si256(block.add(2).cast()) }
    }
}

impl Block for Q4_0 {
    const BYTES: usize = 18;
    const SUMS: usize = 1;
    #[inline(always)]
    unsafe fn values(block: *const u8) -> __m256i {
        // SAFETY: see the trait.
        unsafe { _mm256_sub_epi8(nibbles(block.add(2)), _mm256_set1_epi8(8)) }
    }
}

impl Block for Q5_0 {
    const BYTES: usize = 22;
    const SUMS: usize = 1;
    #[inline(always)]
    unsafe fn values(block: *const u8) -> __m256i {
        const EACH_BYTE: i64 = 0x0101_0101_0101_0101;
        // SAFETY: see the trait.
        unsafe {
            let fifth_bits = _mm256_set1_epi32(block.add(2).cast::<i32>().read_unaligned());
            let spread = _mm256_shuffle_epi8(fifth_bits, _mm256_set_epi64x(3 * EACH_BYTE, 2 * EACH_BYTE, EACH_BYTE, 0));
            let own_bit = _mm256_and_si256(spread, _mm256_set1_epi64x(0x8040_2010_0804_0201_u64 as i64));
            let is_negative = _mm256_cmpeq_epi8(own_bit, _mm256_setzero_si256());
            _mm256_or_si256(nibbles(block.add(6)), _mm256_and_si256(is_negative, _mm256_set1_epi8(-16)))
        }
    }
}

impl Block for Iq4Nl {
    const BYTES: usize = 18;
    const SUMS: usize = 2;
    #[inline(always)]
    unsafe fn values(block: *const u8) -> __m256i {
        // SAFETY: see the trait.
        unsafe {
            look_up(&[-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], nibbles(block.add(2)))
        }
    }
}

/// Two to the power of the index minus 128: half the scale, as the values are doubled.
static MXFP4_SCALES: [f32; 256] = {
    let mut scales = [f32::MIN_POSITIVE / 4.0; 256];
    let mut exponent = 1;
    while exponent < 256 {
        scales[exponent] = scales[exponent - 1] * 2.0;
        exponent += 1;
    }
    scales
};

impl Block for Mxfp4 {
    const BYTES: usize = 17;
    const SUMS: usize = 2;
    #[inline(always)]
    unsafe fn values(block: *const u8) -> __m256i {
        // SAFETY: see the trait.
        unsafe { look_up(&[0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], nibbles(block.add(1))) }
    }
    #[inline(always)]
    unsafe fn scale(block: *const u8) -> __m256 {
        // SAFETY: see the trait.
        unsafe { _mm256_set1_ps(MXFP4_SCALES[usize::from(*block)]) }
    }
}

pub struct Of<B>(PhantomData<B>);

impl<B: Block> Format for Of<B> {
    // The host finishes an odd block in scalar code, whose rounding depends on its compiler.
    const GRAIN: usize = VALUES * B::SUMS;

    #[inline(always)]
    unsafe fn multiply<I: Isa>(product: &Product) {
        let mut token = 0;
        while token < product.inputs.len() {
            // SAFETY: the caller vouches for the CPU and the product, and no arm takes more tokens than are left.
            token += unsafe {
                match product.inputs.len() - token {
                    1 => sweep::<B, I, 4, 1>(product, token),
                    2 => sweep::<B, I, 2, 2>(product, token),
                    3 => sweep::<B, I, 2, 3>(product, token),
                    4..8 => sweep::<B, I, 2, 4>(product, token),
                    _ => sweep::<B, I, 1, 8>(product, token),
                }
            };
        }
    }
}

/// Every row times `T` tokens from `first` on, `R` rows at a time. Returns `T`.
#[inline(always)]
unsafe fn sweep<B: Block, I: Isa, const R: usize, const T: usize>(product: &Product, first: usize) -> usize {
    let blocks = product.width / VALUES;
    let inputs: [*const u8; T] = std::array::from_fn(|token| product.inputs[first + token]);
    let mut scales = [const { MaybeUninit::<[f32; T]>::uninit() }; MAX_WIDTH / VALUES];
    // SAFETY: the caller vouches for the CPU and the product. The scales that are read have just been written.
    unsafe {
        for (block, scales) in scales[..blocks].iter_mut().enumerate() {
            let scales = scales.write([0.0; T]);
            for token in 0..T {
                scales[token] = _mm256_cvtss_f32(splat_half(inputs[token].add(block * INPUT_BYTES)));
            }
        }
        let scales = scales[..blocks].assume_init_ref();
        for top in (0..product.rows).step_by(R) {
            // Past the end, the last row is simply computed again.
            let rows: [usize; R] = std::array::from_fn(|row| (top + row).min(product.rows - 1));
            let weights = rows.map(|row| product.weights.add(row * product.row_stride));
            let mut sums = tile::<B, I, R, T>(weights, inputs, scales, 0);
            if B::SUMS == 2 {
                let odd = tile::<B, I, R, T>(weights, inputs, scales, 1);
                for (sum, odd) in sums.as_flattened_mut().iter_mut().zip(odd.as_flattened()) {
                    *sum = _mm256_add_ps(*sum, *odd);
                }
            }
            for (row, sums) in rows.into_iter().zip(sums) {
                for (output, sum) in product.outputs[first..].iter().zip(sums) {
                    output.add(row).write(sum_lanes(sum));
                }
            }
        }
    }
    T
}

/// The running sums that start at block `start`.
#[inline(always)]
unsafe fn tile<B: Block, I: Isa, const R: usize, const T: usize>(
    weights: [*const u8; R],
    inputs: [*const u8; T],
    scales: &[[f32; T]],
    start: usize,
) -> [[__m256; T]; R] {
    // SAFETY: the caller vouches for the CPU, and for a block in each row and input per scale. Prefetches cannot fault.
    unsafe {
        let mut sums = [[_mm256_setzero_ps(); T]; R];
        let mut block = start;
        while block < scales.len() {
            let ahead = weights[0].wrapping_add(PREFETCH_BYTES + block * R * B::BYTES);
            for line in 0..(R * B::BYTES).div_ceil(64) {
                _mm_prefetch::<_MM_HINT_T0>(ahead.wrapping_add(line * 64).cast());
            }
            for row in 0..R {
                let at = weights[row].add(block * B::BYTES);
                let (values, scale) = (B::values(at), B::scale(at));
                let magnitudes = _mm256_abs_epi8(values);
                for token in 0..T {
                    let input = _mm256_loadu_si256(inputs[token].add(block * INPUT_BYTES + 2).cast());
                    let dots = _mm256_cvtepi32_ps(I::dot4(magnitudes, _mm256_sign_epi8(input, values)));
                    let both_scales = _mm256_mul_ps(scale, _mm256_set1_ps(scales[block][token]));
                    sums[row][token] = _mm256_fmadd_ps(both_scales, dots, sums[row][token]);
                }
            }
            block += B::SUMS;
        }
        sums
    }
}
