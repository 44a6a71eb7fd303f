//! How each format's superblock of 256 weights is laid out.

use std::arch::x86_64::*;

use crate::kernels::blocks32::IQ4_VALUES;
use crate::kernels::isa::{Registers, Ymm, look_up, nibbles, splat_half};

/// Where the host's row-by-row kernel puts a format's minimums or its bias. Each rounds differently.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Offsets {
    /// Codes are signed, and there are none.
    None,
    /// Each code is this much too high, which the host corrects code by code.
    BiasByCode(i8),
    /// The same, corrected by groups of sixteen.
    BiasByGroup(i8),
    /// Minimums join the running sums, before the codes do.
    MinsInSums,
    /// Minimums have four running sums of their own, or one.
    MinsInFour,
    MinsInOne,
    /// Codes are magnitudes up to this, and their signs lie apart.
    Signs(i8),
    /// Codes are -1, 0 or 1, plus or minus an eighth. The eighths have one running sum of their own, or eight.
    EighthsInOne,
    EighthsInEight,
}

/// A superblock's places in its codebook, in 16 bits each, where they do not lie in it as plain bytes.
pub(crate) type Indices = [__m256i; 4];

/// A superblock for each half of a register. With one half, they are the same.
pub(crate) type Blocks = [*const u8; 2];

/// A weight is `d * scale * code - dmin * min`, with a scale and a minimum for each group of sixteen.
///
/// Its functions need AVX2 and a readable superblock.
pub(crate) trait Superblock {
    const BYTES: usize;
    /// Where `d` is. Any `dmin` follows it.
    const D_AT: usize;
    const OFFSETS: Offsets;
    /// How many weights in a row share a scale.
    const GROUP: usize;
    /// How many pairs of products can be summed in 16 bits, within a group.
    const RUN: usize;
    /// A power of two that multiplies `d`, or only the eighths.
    const FACTOR: f32 = 1.0;
    const IS_Q4_K: bool = false;
    /// Weights `32 * index` and on. `indices` are this block's.
    unsafe fn codes(block: *const u8, index: usize, indices: *const u16) -> __m256i;
    /// Sixteen scales and sixteen minimums, of 16 bits.
    unsafe fn scales_and_mins(block: *const u8) -> [__m256i; 2];

    /// Those two for each half of a register.
    #[inline(always)]
    unsafe fn codes_of<R: Registers>(blocks: Blocks, index: usize, indices: [*const u16; 2]) -> R::Int {
        // SAFETY: see the trait.
        unsafe { R::join(Self::codes(blocks[0], index, indices[0]), Self::codes(blocks[1], index, indices[1])) }
    }

    #[inline(always)]
    unsafe fn scales_and_mins_of<R: Registers>(blocks: Blocks) -> [R::Int; 2] {
        // SAFETY: see the trait.
        unsafe { join_both::<R>(Self::scales_and_mins(blocks[0]), Self::scales_and_mins(blocks[1])) }
    }

    #[inline(always)]
    unsafe fn unpack_indices(_block: *const u8, _indices: *mut Indices) {}

    /// Bytes with the signs of those codes, or of their eighths. None is zero.
    #[inline(always)]
    unsafe fn signs(_block: *const u8, _index: usize) -> __m256i {
        unreachable!("only formats with signs apart are asked")
    }

    /// The same in 16 bits for each group, where a group's eighths all have one sign.
    #[inline(always)]
    unsafe fn group_signs(_block: *const u8) -> __m256i {
        unreachable!("only formats with one running sum of eighths are asked")
    }

    /// In every lane.
    #[inline(always)]
    unsafe fn d(block: *const u8) -> __m256 {
        // SAFETY: see the trait.
        unsafe { splat_half(block.add(Self::D_AT)) }
    }
}

#[inline(always)]
unsafe fn join_both<R: Registers>(low: [__m256i; 2], high: [__m256i; 2]) -> [R::Int; 2] {
    // SAFETY: the caller vouches for the CPU.
    unsafe { [R::join(low[0], high[0]), R::join(low[1], high[1])] }
}

/// Takes `width` bits from bit `from` of each of the 32 bytes at `offset`, and puts them at bit `to`.
#[inline(always)]
unsafe fn bits<R: Registers>(blocks: Blocks, offset: usize, from: usize, width: usize, to: usize) -> R::Int {
    // SAFETY: the caller vouches for the CPU and the bytes.
    unsafe {
        let [low, high] = blocks;
        let bytes = R::join(_mm256_loadu_si256(low.add(offset).cast()), _mm256_loadu_si256(high.add(offset).cast()));
        let moved = if from > to { R::shift_right16(bytes, from - to) } else { R::shift_left16(bytes, to - from) };
        R::and(moved, R::repeat(_mm256_set1_epi8((((1 << width) - 1) << to) as i8)))
    }
}

/// In each half, the first eight 16-bit lanes have `low`, and the rest `high`.
#[inline(always)]
unsafe fn by_quarter<R: Registers>(low: i16, high: i16) -> R::Int {
    // SAFETY: the caller vouches for the CPU.
    unsafe { R::repeat(_mm256_set_m128i(_mm_set1_epi16(high), _mm_set1_epi16(low))) }
}

/// The four bytes from `first` on, each twice, in 16 bits.
#[inline(always)]
unsafe fn doubled<R: Registers>(bytes: R::Int, first: i32) -> R::Int {
    let twice = |byte: i32| (0x8000_8000_u32 as i32) | (0x0001_0001 * (first + byte));
    // SAFETY: the caller vouches for the CPU.
    unsafe {
        let order = _mm_setr_epi32(twice(0), twice(1), twice(2), twice(3));
        R::shuffle8(bytes, R::repeat(_mm256_set_m128i(order, order)))
    }
}

/// Bytes 4 to 15 hold eight scales and eight minimums of six bits: four of each whole, and the rest in the gaps.
#[inline(always)]
unsafe fn six_bit_pairs<R: Registers>(blocks: Blocks) -> [R::Int; 2] {
    // SAFETY: the caller vouches for the CPU and the bytes.
    unsafe {
        let low = _mm256_broadcastsi128_si256(_mm_loadu_si128(blocks[0].cast()));
        let bytes = R::join(low, _mm256_broadcastsi128_si256(_mm_loadu_si128(blocks[1].cast())));
        let moved = R::shift_each_right(bytes, R::repeat(_mm256_setr_epi32(0, 0, 0, 0, 2, 2, 2, 2)));
        let whole = R::and(moved, by_quarter::<R>(0x3f3f, 0x3030));
        let rest = doubled::<R>(bytes, 12);
        let nibble = by_quarter::<R>(0, 15);
        [
            R::or(doubled::<R>(whole, 4), R::and(rest, nibble)),
            R::or(doubled::<R>(whole, 8), R::and(R::shift_right16(rest, 4), nibble)),
        ]
    }
}

#[inline(always)]
unsafe fn q2_k_scales(block: *const u8) -> [__m256i; 2] {
    // SAFETY: the caller vouches for AVX2 and the superblock.
    unsafe {
        let both = _mm256_cvtepu8_epi16(_mm_loadu_si128(block.cast()));
        [_mm256_and_si256(both, _mm256_set1_epi16(15)), _mm256_srli_epi16::<4>(both)]
    }
}

/// Eight bytes of low nibbles, then four of high bits, in pairs.
#[inline(always)]
unsafe fn q3_k_scales(block: *const u8) -> [__m256i; 2] {
    const EACH_BYTE: u64 = 0x0101_0101_0101_0101;
    // SAFETY: the caller vouches for AVX2 and the superblock.
    unsafe {
        let (low, high) = (block.add(96).cast::<u64>().read_unaligned(), block.add(104).cast::<u32>().read_unaligned());
        let high = u64::from(high) | u64::from(high >> 2) << 32;
        let eight = |shift: u32| (low >> shift & (15 * EACH_BYTE) | (high >> shift & (3 * EACH_BYTE)) << 4) as i64;
        let scales = _mm256_cvtepu8_epi16(_mm_set_epi64x(eight(4), eight(0)));
        [_mm256_sub_epi16(scales, _mm256_set1_epi16(32)), _mm256_setzero_si256()]
    }
}

#[inline(always)]
unsafe fn q6_k_scales(block: *const u8) -> [__m256i; 2] {
    // SAFETY: the caller vouches for AVX2 and the superblock.
    unsafe { [_mm256_cvtepi8_epi16(_mm_loadu_si128(block.add(192).cast())), _mm256_setzero_si256()] }
}

/// Each 32-bit lane takes its own nibble and its own pair of high bits.
#[inline(always)]
unsafe fn iq4_xs_scales(block: *const u8) -> [__m256i; 2] {
    // SAFETY: the caller vouches for AVX2 and the superblock.
    unsafe {
        let lanes = _mm256_set_epi32(7, 6, 5, 4, 3, 2, 1, 0);
        let high = _mm256_set1_epi32(i32::from(block.add(2).cast::<u16>().read_unaligned()) << 4);
        let high = _mm256_and_si256(_mm256_srlv_epi32(high, _mm256_slli_epi32::<1>(lanes)), _mm256_set1_epi32(48));
        let low = _mm256_set1_epi32(block.add(4).cast::<i32>().read_unaligned());
        let low = _mm256_and_si256(_mm256_srlv_epi32(low, _mm256_slli_epi32::<2>(lanes)), _mm256_set1_epi32(15));
        let scales = _mm256_or_si256(low, high);
        let scales = _mm256_or_si256(scales, _mm256_slli_epi32::<16>(scales));
        [_mm256_sub_epi16(scales, _mm256_set1_epi16(32)), _mm256_setzero_si256()]
    }
}

/// The two expressions are for any registers `R`.
macro_rules! superblock {
    ($name:ident { $($constant:ident: $kind:ty = $value:expr),* } |$blocks:ident, $index:ident| $codes:expr, $scales:expr) => {
        pub(crate) struct $name;

        impl Superblock for $name {
            $(const $constant: $kind = $value;)*

            #[inline(always)]
            unsafe fn codes(block: *const u8, index: usize, indices: *const u16) -> __m256i {
                // SAFETY: see the trait.
                unsafe { Self::codes_of::<Ymm>([block; 2], index, [indices; 2]) }
            }

            #[inline(always)]
            unsafe fn scales_and_mins(block: *const u8) -> [__m256i; 2] {
                // SAFETY: see the trait.
                unsafe { Self::scales_and_mins_of::<Ymm>([block; 2]) }
            }

            #[inline(always)]
            unsafe fn codes_of<R: Registers>($blocks: Blocks, $index: usize, _: [*const u16; 2]) -> R::Int {
                // SAFETY: see the trait.
                unsafe { $codes }
            }

            #[inline(always)]
            unsafe fn scales_and_mins_of<R: Registers>($blocks: Blocks) -> [R::Int; 2] {
                // SAFETY: see the trait.
                unsafe { $scales }
            }
        }
    };
}

superblock! {
    Q2K { BYTES: usize = 84, D_AT: usize = 80, OFFSETS: Offsets = Offsets::MinsInSums, GROUP: usize = 16, RUN: usize = 4 }
    |blocks, index| bits::<R>(blocks, 16 + index / 4 * 32, index % 4 * 2, 2, 0),
    join_both::<R>(q2_k_scales(blocks[0]), q2_k_scales(blocks[1]))
}

superblock! {
    Q3K { BYTES: usize = 110, D_AT: usize = 108, OFFSETS: Offsets = Offsets::BiasByCode(4), GROUP: usize = 16, RUN: usize = 4 }
    |blocks, index| R::or(bits::<R>(blocks, 32 + index / 4 * 32, index % 4 * 2, 2, 0), bits::<R>(blocks, 0, index, 1, 2)),
    join_both::<R>(q3_k_scales(blocks[0]), q3_k_scales(blocks[1]))
}

superblock! {
    Q4K {
        BYTES: usize = 144,
        D_AT: usize = 0,
        OFFSETS: Offsets = Offsets::MinsInFour,
        GROUP: usize = 32,
        RUN: usize = 8,
        IS_Q4_K: bool = true
    }
    |blocks, index| bits::<R>(blocks, 16 + index / 2 * 32, index % 2 * 4, 4, 0),
    six_bit_pairs::<R>(blocks)
}

superblock! {
    Q5K { BYTES: usize = 176, D_AT: usize = 0, OFFSETS: Offsets = Offsets::MinsInOne, GROUP: usize = 32, RUN: usize = 4 }
    |blocks, index| R::or(bits::<R>(blocks, 48 + index / 2 * 32, index % 2 * 4, 4, 0), bits::<R>(blocks, 16, index, 1, 4)),
    six_bit_pairs::<R>(blocks)
}

superblock! {
    Q6K { BYTES: usize = 210, D_AT: usize = 208, OFFSETS: Offsets = Offsets::BiasByGroup(32), GROUP: usize = 16, RUN: usize = 2 }
    |blocks, index| {
        let low = bits::<R>(blocks, index / 4 * 64 + index % 2 * 32, index / 2 % 2 * 4, 4, 0);
        R::or(low, bits::<R>(blocks, 128 + index / 4 * 32, index % 4 * 2, 2, 4))
    },
    join_both::<R>(q6_k_scales(blocks[0]), q6_k_scales(blocks[1]))
}

// Older hosts take the bias off each code, which leaves other sums in the lanes, and so rounds otherwise.
superblock! {
    OlderQ6K {
        BYTES: usize = Q6K::BYTES,
        D_AT: usize = Q6K::D_AT,
        OFFSETS: Offsets = Offsets::BiasByCode(32),
        GROUP: usize = Q6K::GROUP,
        RUN: usize = Q6K::RUN
    }
    |blocks, index| Q6K::codes_of::<R>(blocks, index, [std::ptr::null(); 2]),
    Q6K::scales_and_mins_of::<R>(blocks)
}

superblock! {
    Iq4Xs { BYTES: usize = 136, D_AT: usize = 0, OFFSETS: Offsets = Offsets::None, GROUP: usize = 32, RUN: usize = 1 }
    |blocks, index| {
        let low = look_up(&IQ4_VALUES, nibbles(blocks[0].add(8 + index * 16)));
        R::join(low, look_up(&IQ4_VALUES, nibbles(blocks[1].add(8 + index * 16))))
    },
    join_both::<R>(iq4_xs_scales(blocks[0]), iq4_xs_scales(blocks[1]))
}
