//! How each format's block of 32 weights is laid out.

use std::arch::x86_64::*;

use crate::kernels::isa::{look_up, nibbles, splat_half};

pub(crate) const IQ4_VALUES: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// Its functions need AVX2, F16C and a readable block.
pub(crate) trait Block {
    const BYTES: usize;
    /// The host keeps this many running sums, and gives blocks to them in turn.
    const SUMS: usize;
    /// The least that makes every value unsigned.
    const BIAS: u8;
    /// How many pairs of products can then be summed in 16 bits. It is also 1 where not even a pair fits.
    const RUN: usize;
    unsafe fn values(block: *const u8) -> __m256i;
    #[inline(always)]
    unsafe fn scale(block: *const u8) -> __m256 {
        // SAFETY: see the trait.
        unsafe { splat_half(block) }
    }
    /// Of the blocks that lie `offset` bytes into eight rows.
    #[inline(always)]
    unsafe fn scales(rows: &[*const u8; 8], offset: usize) -> __m256 {
        let mut halves = [0; 8];
        // SAFETY: see the trait.
        unsafe {
            for (half, row) in halves.iter_mut().zip(rows) {
                *half = row.add(offset).cast::<u16>().read_unaligned();
            }
            _mm256_cvtph_ps(_mm_loadu_si128(halves.as_ptr().cast()))
        }
    }
}

pub(crate) struct Q8_0;
pub(crate) struct Q4_0;
pub(crate) struct Q5_0;
pub(crate) struct Iq4Nl;
pub(crate) struct Mxfp4;

impl Block for Q8_0 {
    const BYTES: usize = 34;
    const SUMS: usize = 1;
    const BIAS: u8 = 128;
    const RUN: usize = 1;
    #[inline(always)]
    unsafe fn values(block: *const u8) -> __m256i {
        // SAFETY: see the trait.
        unsafe { _mm256_loadu_si256(block.add(2).cast()) }
    }
}

impl Block for Q4_0 {
    const BYTES: usize = 18;
    const SUMS: usize = 1;
    const BIAS: u8 = 8;
    const RUN: usize = 8;
    #[inline(always)]
    unsafe fn values(block: *const u8) -> __m256i {
        // SAFETY: see the trait.
        unsafe { _mm256_sub_epi8(nibbles(block.add(2)), _mm256_set1_epi8(8)) }
    }
}

impl Block for Q5_0 {
    const BYTES: usize = 22;
    const SUMS: usize = 1;
    const BIAS: u8 = 16;
    const RUN: usize = 4;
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
    const BIAS: u8 = 127;
    const RUN: usize = 1;
    #[inline(always)]
    unsafe fn values(block: *const u8) -> __m256i {
        // SAFETY: see the trait.
        unsafe { look_up(&IQ4_VALUES, nibbles(block.add(2))) }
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
    const BIAS: u8 = 12;
    const RUN: usize = 4;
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
    #[inline(always)]
    unsafe fn scales(rows: &[*const u8; 8], offset: usize) -> __m256 {
        let mut scales = [0.0; 8];
        // SAFETY: see the trait.
        unsafe {
            for (scale, row) in scales.iter_mut().zip(rows) {
                *scale = MXFP4_SCALES[usize::from(*row.add(offset))];
            }
            _mm256_loadu_ps(scales.as_ptr())
        }
    }
}
