//! How each format's superblock of 256 weights is laid out.

use std::arch::x86_64::*;

use crate::kernels::blocks32::IQ4_VALUES;
use crate::kernels::isa::{look_up, nibbles, splat_half};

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
    /// Weights `32 * index` and on. `indices` are this block's.
    unsafe fn codes(block: *const u8, index: usize, indices: *const u16) -> __m256i;
    /// Sixteen scales and sixteen minimums, of 16 bits.
    unsafe fn scales_and_mins(block: *const u8) -> [__m256i; 2];

    #[inline(always)]
    unsafe fn unpack_indices(_block: *const u8, _indices: &mut Indices) {}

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

/// Takes `width` bits from bit `from` of each of 32 bytes, and puts them at bit `to`.
#[inline(always)]
unsafe fn bits(at: *const u8, from: usize, width: usize, to: usize) -> __m256i {
    // SAFETY: the caller vouches for AVX2 and the bytes.
    unsafe {
        let (bytes, distance) = (_mm256_loadu_si256(at.cast()), _mm_cvtsi32_si128(from.abs_diff(to) as i32));
        let moved = if from > to { _mm256_srl_epi16(bytes, distance) } else { _mm256_sll_epi16(bytes, distance) };
        _mm256_and_si256(moved, _mm256_set1_epi8((((1 << width) - 1) << to) as i8))
    }
}

/// Eight unsigned bytes, each twice, in 16 bits.
#[inline(always)]
unsafe fn doubled(bytes: u64) -> __m256i {
    const LANE: i64 = 0x0001_0001_0001_0001;
    const FIRST: i64 = 0x8001_8001_8000_8000_u64 as i64;
    // SAFETY: the caller vouches for AVX2.
    unsafe {
        let order = _mm256_set_epi64x(FIRST + 6 * LANE, FIRST + 4 * LANE, FIRST + 2 * LANE, FIRST);
        _mm256_shuffle_epi8(_mm256_set1_epi64x(bytes as i64), order)
    }
}

const EACH_BYTE: u64 = 0x0101_0101_0101_0101;

/// Twelve bytes hold eight scales and eight minimums of six bits: four of each whole, and the rest in the gaps.
#[inline(always)]
unsafe fn six_bit_pairs(at: *const u8) -> [__m256i; 2] {
    // SAFETY: the caller vouches for AVX2 and the bytes.
    unsafe {
        let [scales, mins, rest] = at.cast::<[u32; 3]>().read_unaligned();
        let mask = |bits: u32| bits * EACH_BYTE as u32;
        let eight = |whole: u32, low: u32| {
            u64::from(whole & mask(63)) | u64::from(low & mask(15) | whole >> 2 & mask(48)) << 32
        };
        [doubled(eight(scales, rest)), doubled(eight(mins, rest >> 4))]
    }
}

macro_rules! superblock {
    ($name:ident { $($constant:ident: $kind:ty = $value:expr),* } |$block:ident, $index:ident| $codes:expr, $scales:expr) => {
        pub(crate) struct $name;

        impl Superblock for $name {
            $(const $constant: $kind = $value;)*

            #[inline(always)]
            unsafe fn codes($block: *const u8, $index: usize, _: *const u16) -> __m256i {
                // SAFETY: see the trait.
                unsafe { $codes }
            }

            #[inline(always)]
            unsafe fn scales_and_mins($block: *const u8) -> [__m256i; 2] {
                // SAFETY: see the trait.
                unsafe { $scales }
            }
        }
    };
}

superblock!(
    Q2K {
        BYTES: usize = 84,
        D_AT: usize = 80,
        OFFSETS: Offsets = Offsets::MinsInSums,
        GROUP: usize = 16,
        RUN: usize = 4
    } | block,
    index | bits(block.add(16 + index / 4 * 32), index % 4 * 2, 2, 0),
    {
        let both = _mm256_cvtepu8_epi16(_mm_loadu_si128(block.cast()));
        [_mm256_and_si256(both, _mm256_set1_epi16(15)), _mm256_srli_epi16::<4>(both)]
    }
);

superblock!(
    Q3K {
        BYTES: usize = 110,
        D_AT: usize = 108,
        OFFSETS: Offsets = Offsets::BiasByCode(4),
        GROUP: usize = 16,
        RUN: usize = 4
    } | block,
    index | _mm256_or_si256(bits(block.add(32 + index / 4 * 32), index % 4 * 2, 2, 0), bits(block, index, 1, 2)),
    {
        // Eight bytes of low nibbles, then four of high bits, in pairs.
        let (low, high) = (block.add(96).cast::<u64>().read_unaligned(), block.add(104).cast::<u32>().read_unaligned());
        let high = u64::from(high) | u64::from(high >> 2) << 32;
        let eight = |shift: u32| (low >> shift & (15 * EACH_BYTE) | (high >> shift & (3 * EACH_BYTE)) << 4) as i64;
        let scales = _mm256_cvtepu8_epi16(_mm_set_epi64x(eight(4), eight(0)));
        [_mm256_sub_epi16(scales, _mm256_set1_epi16(32)), _mm256_setzero_si256()]
    }
);

superblock!(
    Q4K {
        BYTES: usize = 144,
        D_AT: usize = 0,
        OFFSETS: Offsets = Offsets::MinsInFour,
        GROUP: usize = 32,
        RUN: usize = 8
    } | block,
    index | bits(block.add(16 + index / 2 * 32), index % 2 * 4, 4, 0),
    six_bit_pairs(block.add(4))
);

superblock!(
    Q5K {
        BYTES: usize = 176,
        D_AT: usize = 0,
        OFFSETS: Offsets = Offsets::MinsInOne,
        GROUP: usize = 32,
        RUN: usize = 4
    } | block,
    index
        | _mm256_or_si256(bits(block.add(48 + index / 2 * 32), index % 2 * 4, 4, 0), bits(block.add(16), index, 1, 4)),
    six_bit_pairs(block.add(4))
);

superblock!(
    Q6K {
        BYTES: usize = 210,
        D_AT: usize = 208,
        OFFSETS: Offsets = Offsets::BiasByGroup(32),
        GROUP: usize = 16,
        RUN: usize = 2
    } | block,
    index | {
        let low = bits(block.add(index / 4 * 64 + index % 2 * 32), index / 2 % 2 * 4, 4, 0);
        _mm256_or_si256(low, bits(block.add(128 + index / 4 * 32), index % 4 * 2, 2, 4))
    },
    [_mm256_cvtepi8_epi16(_mm_loadu_si128(block.add(192).cast())), _mm256_setzero_si256()]
);

// Older hosts take the bias off each code, which leaves other sums in the lanes, and so rounds otherwise.
superblock!(
    OlderQ6K {
        BYTES: usize = Q6K::BYTES,
        D_AT: usize = Q6K::D_AT,
        OFFSETS: Offsets = Offsets::BiasByCode(32),
        GROUP: usize = Q6K::GROUP,
        RUN: usize = Q6K::RUN
    } | block,
    index | Q6K::codes(block, index, std::ptr::null()),
    Q6K::scales_and_mins(block)
);

superblock!(
    Iq4Xs { BYTES: usize = 136, D_AT: usize = 0, OFFSETS: Offsets = Offsets::None, GROUP: usize = 32, RUN: usize = 1 }
        | block,
    index | look_up(&IQ4_VALUES, nibbles(block.add(8 + index * 16))),
    {
        // Each 32-bit lane takes its own nibble and its own pair of high bits.
        let lanes = _mm256_set_epi32(7, 6, 5, 4, 3, 2, 1, 0);
        let high = _mm256_set1_epi32(i32::from(block.add(2).cast::<u16>().read_unaligned()) << 4);
        let high = _mm256_and_si256(_mm256_srlv_epi32(high, _mm256_slli_epi32::<1>(lanes)), _mm256_set1_epi32(48));
        let low = _mm256_set1_epi32(block.add(4).cast::<i32>().read_unaligned());
        let low = _mm256_and_si256(_mm256_srlv_epi32(low, _mm256_slli_epi32::<2>(lanes)), _mm256_set1_epi32(15));
        let scales = _mm256_or_si256(low, high);
        let scales = _mm256_or_si256(scales, _mm256_slli_epi32::<16>(scales));
        [_mm256_sub_epi16(scales, _mm256_set1_epi16(32)), _mm256_setzero_si256()]
    }
);
