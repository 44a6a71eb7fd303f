//! The formats whose weights are runs of four or eight from a codebook.

use std::arch::x86_64::*;

use super::formats::{Indices, Offsets, Superblock};
use crate::kernels::codebook::{self, Codebook};
use crate::kernels::isa::look_up;

const EACH_BYTE: i64 = 0x0101_0101_0101_0101;

#[inline(always)]
unsafe fn read<T>(at: *const u8) -> T {
    // SAFETY: the caller vouches for the bytes.
    unsafe { at.cast::<T>().read_unaligned() }
}

/// Indices whose low bytes are at `low`. Each of eight `words` has the high bits of `per_word` of them, `stride` apart.
#[inline(always)]
unsafe fn paged(low: *const u8, words: __m128i, per_word: usize, width: usize, stride: usize) -> Indices {
    // SAFETY: the caller vouches for AVX2 and the bytes.
    unsafe {
        let mut indices = [_mm256_setzero_si256(); 4];
        for sixteen in 0..per_word / 2 {
            let pages = _mm256_slli_epi16::<8>(fields(words, 16 * sixteen, per_word, width, stride));
            indices[sixteen] = _mm256_or_si256(pages, _mm256_cvtepu8_epi16(read(low.add(16 * sixteen))));
        }
        indices
    }
}

/// Sixteen fields of `width` bits, from number `first` on. Each of `words` has `per_word` of them, `stride` apart.
#[inline(always)]
unsafe fn fields(words: __m128i, first: usize, per_word: usize, width: usize, stride: usize) -> __m256i {
    let (mut order, mut to_top) = ([0_u16; 16], [0_u16; 16]);
    for lane in 0..16 {
        order[lane] = 0x0100 + 0x0202 * ((first + lane) / per_word) as u16;
        to_top[lane] = 1 << (16 - width - lane % per_word * stride);
    }
    // SAFETY: the caller vouches for AVX2.
    unsafe {
        let words = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(words), read(order.as_ptr().cast()));
        _mm256_srl_epi16(_mm256_mullo_epi16(words, read(to_top.as_ptr().cast())), _mm_cvtsi32_si128(16 - width as i32))
    }
}

/// The `N` entries of type `E` that make up 32 weights, given their indices of type `I`.
#[inline(always)]
unsafe fn entries<E: Copy + Default, I: Into<usize>, const N: usize>(
    codebook: &Codebook,
    indices: *const I,
) -> __m256i {
    let mut entries = [E::default(); N];
    // SAFETY: the caller vouches for AVX2, the indices and the entries, and that `N` of them have 32 bytes.
    unsafe {
        for run in 0..N {
            entries[run] = codebook.entry(indices.add(run).read().into());
        }
        read(entries.as_ptr().cast())
    }
}

/// Each 64-bit lane's byte at bit `from + stride * lane` of `fields`, eight times.
#[inline(always)]
unsafe fn spread(fields: __m256i, from: i64, stride: i64) -> __m256i {
    // SAFETY: the caller vouches for AVX2.
    unsafe {
        let moved =
            _mm256_srlv_epi64(fields, _mm256_set_epi64x(from + 3 * stride, from + 2 * stride, from + stride, from));
        _mm256_shuffle_epi8(moved, _mm256_set_epi64x(8 * EACH_BYTE, 0, 8 * EACH_BYTE, 0))
    }
}

/// Signs for four runs, from seven bits each. The eighth makes the count of negatives even.
#[inline(always)]
unsafe fn even_signs(fields: __m256i, from: i64, stride: i64) -> __m256i {
    const BY_PARITY: [i8; 16] = [1, -1, -1, 1, -1, 1, 1, -1, -1, 1, 1, -1, 1, -1, -1, 1];
    // SAFETY: the caller vouches for AVX2.
    unsafe {
        let own = _mm256_and_si256(spread(fields, from, stride), _mm256_set1_epi64x(0x7F40_2010_0804_0201));
        look_up(&BY_PARITY, _mm256_and_si256(_mm256_xor_si256(own, _mm256_srli_epi16::<4>(own)), _mm256_set1_epi8(15)))
    }
}

/// Signs from 32 bits.
#[inline(always)]
unsafe fn plain_signs(at: *const u8) -> __m256i {
    // SAFETY: the caller vouches for AVX2 and the bytes.
    unsafe {
        let order = _mm256_set_epi64x(3 * EACH_BYTE, 2 * EACH_BYTE, EACH_BYTE, 0);
        let bytes = _mm256_shuffle_epi8(_mm256_set1_epi32(read(at)), order);
        // Each bit is carried to the top of its byte, and no byte is left zero.
        let own = _mm256_and_si256(bytes, _mm256_set1_epi64x(0x8040_2010_0804_0201_u64 as i64));
        _mm256_add_epi8(own, _mm256_set1_epi64x(0x0140_6070_787C_7E7F))
    }
}

/// Twice each 16-bit lane, plus one.
#[inline(always)]
unsafe fn odd(numbers: __m256i) -> __m256i {
    // SAFETY: the caller vouches for AVX2.
    unsafe { _mm256_or_si256(_mm256_slli_epi16::<1>(numbers), _mm256_set1_epi16(1)) }
}

/// Each 32-bit lane's low half, in both halves.
#[inline(always)]
unsafe fn twice(numbers: __m256i) -> __m256i {
    // SAFETY: the caller vouches for AVX2.
    unsafe { _mm256_or_si256(numbers, _mm256_slli_epi32::<16>(numbers)) }
}

/// Sixteen scales from as many nibbles.
#[inline(always)]
unsafe fn nibble_scales(at: *const u8) -> __m256i {
    // SAFETY: the caller vouches for AVX2 and the bytes.
    unsafe {
        let pairs = _mm256_cvtepu8_epi32(_mm_loadl_epi64(at.cast()));
        odd(_mm256_and_si256(_mm256_or_si256(pairs, _mm256_slli_epi32::<12>(pairs)), _mm256_set1_epi16(15)))
    }
}

/// Declares a format. Any more of its functions come last.
macro_rules! coded {
    (
        $name:ident, $bytes:literal bytes, groups of $group:literal, runs of $run:literal, times $factor:literal,
        $offsets:expr, |$block:ident, $index:ident, $indices:ident| $(indices $unpack:block)?
        codes $codes:block signs $signs:block scales $scales:block
        $($more:item)*
    ) => {
        pub(crate) struct $name;

        impl Superblock for $name {
            const BYTES: usize = $bytes;
            const D_AT: usize = 0;
            const OFFSETS: Offsets = $offsets;
            const GROUP: usize = $group;
            const RUN: usize = $run;
            const FACTOR: f32 = $factor;

            $(
                #[inline(always)]
                unsafe fn unpack_indices($block: *const u8, indices: *mut Indices) {
                    // SAFETY: see the trait.
                    unsafe { indices.write($unpack) };
                }
            )?

            #[inline(always)]
            #[allow(unused_variables, reason = "a format reads either the block or the indices")]
            unsafe fn codes($block: *const u8, $index: usize, $indices: *const u16) -> __m256i {
                // SAFETY: see the trait. No kernel is found for a format until its codebook has been set.
                unsafe { $codes }
            }

            #[inline(always)]
            unsafe fn signs($block: *const u8, $index: usize) -> __m256i {
                // SAFETY: see the trait.
                unsafe { $signs }
            }

            #[inline(always)]
            unsafe fn scales_and_mins($block: *const u8) -> [__m256i; 2] {
                // SAFETY: see the trait.
                unsafe { [$scales, _mm256_setzero_si256()] }
            }

            $($more)*
        }
    };
}

coded! {
    Iq2Xxs, 66 bytes, groups of 32, runs of 1, times 0.125, Offsets::Signs(43), |block, index, indices|
    codes { entries::<u64, _, 4>(&codebook::IQ2_XXS, block.add(2 + 8 * index)) }
    signs { even_signs(_mm256_set1_epi32(read(block.add(6 + 8 * index))), 0, 7) }
    scales {
        let tops = _mm256_castps_si256(_mm256_shuffle_ps::<0b11_01_11_01>(read(block.add(2)), read(block.add(34))));
        odd(twice(_mm256_srli_epi32::<28>(_mm256_permute4x64_epi64::<0b11_01_10_00>(tops))))
    }
}

coded! {
    Iq2Xs, 74 bytes, groups of 16, runs of 1, times 0.125, Offsets::Signs(43), |block, index, indices|
    indices {
        let nine_bits = _mm256_set1_epi16(511);
        let (first, second) = (_mm256_and_si256(read(block.add(2)), nine_bits), _mm256_and_si256(read(block.add(34)), nine_bits));
        [first, second, _mm256_setzero_si256(), _mm256_setzero_si256()]
    }
    codes { entries::<u64, _, 4>(&codebook::IQ2_XS, indices.add(4 * index)) }
    signs { even_signs(_mm256_set1_epi64x(read(block.add(2 + 8 * index))), 9, 16) }
    scales { nibble_scales(block.add(66)) }
}

coded! {
    Iq2S, 82 bytes, groups of 16, runs of 1, times 0.125, Offsets::Signs(43), |block, index, indices|
    indices { paged(block.add(2), _mm_cvtepu8_epi16(_mm_loadl_epi64(block.add(66).cast())), 4, 2, 2) }
    codes { entries::<u64, _, 4>(&codebook::IQ2_S, indices.add(4 * index)) }
    signs { plain_signs(block.add(34 + 4 * index)) }
    scales { nibble_scales(block.add(74)) }
}

coded! {
    Iq3Xxs, 98 bytes, groups of 32, runs of 1, times 0.25, Offsets::Signs(62), |block, index, indices|
    codes { entries::<u32, _, 8>(&codebook::IQ3_XXS, block.add(2 + 8 * index)) }
    signs { even_signs(_mm256_set1_epi32(read(block.add(66 + 4 * index))), 0, 7) }
    scales { odd(twice(_mm256_srli_epi32::<28>(read(block.add(66))))) }
}

coded! {
    Iq3S, 110 bytes, groups of 32, runs of 4, times 1.0, Offsets::Signs(15), |block, index, indices|
    indices { paged(block.add(2), _mm_cvtepu8_epi16(_mm_loadl_epi64(block.add(66).cast())), 8, 1, 1) }
    codes { entries::<u32, _, 8>(&codebook::IQ3_S, indices.add(8 * index)) }
    signs { plain_signs(block.add(74 + 4 * index)) }
    scales {
        let nibbles = _mm256_srlv_epi32(_mm256_set1_epi32(read(block.add(106))), _mm256_set_epi32(28, 24, 20, 16, 12, 8, 4, 0));
        odd(twice(_mm256_and_si256(nibbles, _mm256_set1_epi32(15))))
    }
}

coded! {
    Iq1S, 50 bytes, groups of 32, runs of 4, times 0.125, Offsets::EighthsInOne, |block, index, indices|
    indices { paged(block.add(2), read(block.add(34)), 4, 3, 3) }
    codes { entries::<u64, _, 4>(&codebook::IQ1, indices.add(4 * index)) }
    signs { _mm256_or_si256(_mm256_set1_epi8(read(block.add(35 + 2 * index))), _mm256_set1_epi8(1)) }
    scales {
        let words = twice(_mm256_cvtepu16_epi32(read(block.add(34))));
        odd(_mm256_and_si256(_mm256_srli_epi16::<12>(words), _mm256_set1_epi16(7)))
    }

    #[inline(always)]
    unsafe fn group_signs(block: *const u8) -> __m256i {
        // SAFETY: see the trait.
        unsafe { _mm256_or_si256(twice(_mm256_cvtepu16_epi32(read(block.add(34)))), _mm256_set1_epi16(1)) }
    }
}

coded! {
    Iq1M, 56 bytes, groups of 16, runs of 4, times 0.125, Offsets::EighthsInEight, |block, index, indices|
    indices { paged(block, read(block.add(32)), 4, 3, 4) }
    codes { entries::<u64, _, 4>(&codebook::IQ1, indices.add(4 * index)) }
    signs {
        let nibbles = spread(_mm256_set1_epi16(read(block.add(32 + 2 * index))), 12, 4);
        _mm256_or_si256(nibbles, _mm256_set1_epi8(1))
    }
    scales { odd(fields(_mm_loadl_epi64(block.add(48).cast()), 0, 4, 3, 3)) }

    /// Its nibbles top the four words of scales.
    #[inline(always)]
    unsafe fn d(block: *const u8) -> __m256 {
        // SAFETY: see the trait.
        unsafe {
            let tops = read::<u64>(block.add(48)) >> 12 & 0x000F_000F_000F_000F;
            _mm256_cvtph_ps(_mm_set1_epi16((tops | tops >> 12 | tops >> 24 | tops >> 36) as i16))
        }
    }
}
