//! The x86 instruction sets that the kernels are compiled for, and the few operations that they all share.
//!
//! Every function here needs the CPU to have its set, and its pointers to cover a vector.

use std::arch::x86_64::*;

use super::transpose;

/// Declares functions that are one intrinsic each.
macro_rules! intrinsics {
    ($($name:ident($($argument:ident: $kind:ty),*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        unsafe fn $name($($argument: $kind),*) $(-> $result)? {
            // SAFETY: see the module's note.
            unsafe { $body }
        }
    )*};
}

pub(super) use intrinsics;

/// Registers of one or two 256-bit halves. Integer lanes have 32 bits unless a name says otherwise.
pub(crate) trait Registers {
    type Int: Copy;
    type Float: Copy;
    type Signs: Copy;
    const HALVES: usize;
    /// With one half, `high` is ignored.
    unsafe fn join(low: __m256i, high: __m256i) -> Self::Int;
    unsafe fn join_floats(low: __m256, high: __m256) -> Self::Float;
    unsafe fn split_floats(floats: Self::Float) -> [__m256; 2];
    unsafe fn repeat(half: __m256i) -> Self::Int;
    unsafe fn load(at: *const __m256i) -> Self::Int;
    unsafe fn load_floats(at: *const f32) -> Self::Float;
    unsafe fn store_floats(at: *mut f32, floats: Self::Float);
    unsafe fn splat(value: i32) -> Self::Int;
    unsafe fn splat_float(value: f32) -> Self::Float;
    /// Eight by eight, in each half.
    unsafe fn transpose(rows: [Self::Int; 8]) -> [Self::Int; 8];
    /// These three exchange each lane with the one that is one, two or four lanes away.
    unsafe fn swap1(lanes: Self::Int) -> Self::Int;
    unsafe fn swap2(lanes: Self::Int) -> Self::Int;
    unsafe fn swap4(lanes: Self::Int) -> Self::Int;
    /// The first and then the second sixteen bytes of each half, across that half.
    unsafe fn spread_quarters(lanes: Self::Int) -> [Self::Int; 2];
    /// The even lanes from the first, and the odd from the second.
    unsafe fn alternate(even: Self::Int, odd: Self::Int) -> Self::Int;
    /// Within each sixteen bytes. An index with its top bit set gives zero.
    unsafe fn shuffle8(bytes: Self::Int, indices: Self::Int) -> Self::Int;
    unsafe fn and(a: Self::Int, b: Self::Int) -> Self::Int;
    unsafe fn or(a: Self::Int, b: Self::Int) -> Self::Int;
    unsafe fn shift_left16(a: Self::Int, bits: usize) -> Self::Int;
    unsafe fn shift_right16(a: Self::Int, bits: usize) -> Self::Int;
    unsafe fn shift_each_right(a: Self::Int, bits: Self::Int) -> Self::Int;
    unsafe fn sub16(a: Self::Int, b: Self::Int) -> Self::Int;
    unsafe fn mul16(a: Self::Int, b: Self::Int) -> Self::Int;
    unsafe fn bits_of(floats: Self::Float) -> Self::Int;
    unsafe fn from_bits(bits: Self::Int) -> Self::Float;
    unsafe fn add8(a: Self::Int, b: Self::Int) -> Self::Int;
    unsafe fn abs8(bytes: Self::Int) -> Self::Int;
    unsafe fn signs8(bytes: Self::Int) -> Self::Signs;
    /// Negates bytes where the signs are negative. Where their source was zero, the result is unspecified.
    unsafe fn apply_signs8(bytes: Self::Int, signs: Self::Signs) -> Self::Int;
    /// Unsigned times signed bytes, summed in pairs.
    unsafe fn pairs8(unsigned: Self::Int, signed: Self::Int) -> Self::Int;
    unsafe fn pairs16(a: Self::Int, b: Self::Int) -> Self::Int;
    unsafe fn add16(a: Self::Int, b: Self::Int) -> Self::Int;
    unsafe fn add(a: Self::Int, b: Self::Int) -> Self::Int;
    unsafe fn sub(a: Self::Int, b: Self::Int) -> Self::Int;
    unsafe fn mul(a: Self::Int, b: Self::Int) -> Self::Int;
    unsafe fn high16(a: Self::Int) -> Self::Int;
    unsafe fn to_floats(a: Self::Int) -> Self::Float;
    unsafe fn add_floats(a: Self::Float, b: Self::Float) -> Self::Float;
    unsafe fn mul_floats(a: Self::Float, b: Self::Float) -> Self::Float;
    unsafe fn fmadd(a: Self::Float, b: Self::Float, c: Self::Float) -> Self::Float;
    unsafe fn fnmadd(a: Self::Float, b: Self::Float, c: Self::Float) -> Self::Float;
}

pub(crate) struct Ymm;
pub(crate) struct Zmm;

impl Registers for Ymm {
    type Int = __m256i;
    type Float = __m256;
    type Signs = __m256i;
    const HALVES: usize = 1;
    intrinsics! {
        join(low: __m256i, _high: __m256i) -> __m256i = _mm256_or_si256(low, low);
        join_floats(low: __m256, _high: __m256) -> __m256 = _mm256_or_ps(low, low);
        split_floats(floats: __m256) -> [__m256; 2] = [floats, _mm256_setzero_ps()];
        repeat(half: __m256i) -> __m256i = Self::join(half, half);
        load(at: *const __m256i) -> __m256i = _mm256_loadu_si256(at);
        load_floats(at: *const f32) -> __m256 = _mm256_loadu_ps(at);
        store_floats(at: *mut f32, floats: __m256) = _mm256_storeu_ps(at, floats);
        splat(value: i32) -> __m256i = _mm256_set1_epi32(value);
        splat_float(value: f32) -> __m256 = _mm256_set1_ps(value);
        transpose(rows: [__m256i; 8]) -> [__m256i; 8] = transpose::eight_by_eight(rows);
        swap1(lanes: __m256i) -> __m256i = _mm256_shuffle_epi32::<0xb1>(lanes);
        swap2(lanes: __m256i) -> __m256i = _mm256_shuffle_epi32::<0x4e>(lanes);
        swap4(lanes: __m256i) -> __m256i = _mm256_permute2x128_si256::<0x01>(lanes, lanes);
        spread_quarters(lanes: __m256i) -> [__m256i; 2] =
            [_mm256_permute2x128_si256::<0x00>(lanes, lanes), _mm256_permute2x128_si256::<0x11>(lanes, lanes)];
        alternate(even: __m256i, odd: __m256i) -> __m256i = _mm256_blend_epi32::<0xaa>(even, odd);
        shuffle8(bytes: __m256i, indices: __m256i) -> __m256i = _mm256_shuffle_epi8(bytes, indices);
        and(a: __m256i, b: __m256i) -> __m256i = _mm256_and_si256(a, b);
        or(a: __m256i, b: __m256i) -> __m256i = _mm256_or_si256(a, b);
        shift_left16(a: __m256i, bits: usize) -> __m256i = _mm256_sll_epi16(a, _mm_cvtsi32_si128(bits as i32));
        shift_right16(a: __m256i, bits: usize) -> __m256i = _mm256_srl_epi16(a, _mm_cvtsi32_si128(bits as i32));
        shift_each_right(a: __m256i, bits: __m256i) -> __m256i = _mm256_srlv_epi32(a, bits);
        sub16(a: __m256i, b: __m256i) -> __m256i = _mm256_sub_epi16(a, b);
        mul16(a: __m256i, b: __m256i) -> __m256i = _mm256_mullo_epi16(a, b);
        bits_of(floats: __m256) -> __m256i = _mm256_castps_si256(floats);
        from_bits(bits: __m256i) -> __m256 = _mm256_castsi256_ps(bits);
        add8(a: __m256i, b: __m256i) -> __m256i = _mm256_add_epi8(a, b);
        abs8(bytes: __m256i) -> __m256i = _mm256_abs_epi8(bytes);
        signs8(bytes: __m256i) -> __m256i = Self::repeat(bytes);
        apply_signs8(bytes: __m256i, signs: __m256i) -> __m256i = _mm256_sign_epi8(bytes, signs);
        pairs8(unsigned: __m256i, signed: __m256i) -> __m256i = _mm256_maddubs_epi16(unsigned, signed);
        pairs16(a: __m256i, b: __m256i) -> __m256i = _mm256_madd_epi16(a, b);
        add16(a: __m256i, b: __m256i) -> __m256i = _mm256_add_epi16(a, b);
        add(a: __m256i, b: __m256i) -> __m256i = _mm256_add_epi32(a, b);
        sub(a: __m256i, b: __m256i) -> __m256i = _mm256_sub_epi32(a, b);
        mul(a: __m256i, b: __m256i) -> __m256i = _mm256_mullo_epi32(a, b);
        high16(a: __m256i) -> __m256i = _mm256_srai_epi32::<16>(a);
        to_floats(a: __m256i) -> __m256 = _mm256_cvtepi32_ps(a);
        add_floats(a: __m256, b: __m256) -> __m256 = _mm256_add_ps(a, b);
        mul_floats(a: __m256, b: __m256) -> __m256 = _mm256_mul_ps(a, b);
        fmadd(a: __m256, b: __m256, c: __m256) -> __m256 = _mm256_fmadd_ps(a, b, c);
        fnmadd(a: __m256, b: __m256, c: __m256) -> __m256 = _mm256_fnmadd_ps(a, b, c);
    }
}

impl Registers for Zmm {
    type Int = __m512i;
    type Float = __m512;
    type Signs = __mmask64;
    const HALVES: usize = 2;
    intrinsics! {
        join(low: __m256i, high: __m256i) -> __m512i = _mm512_inserti64x4::<1>(_mm512_castsi256_si512(low), high);
        join_floats(low: __m256, high: __m256) -> __m512 = std::mem::transmute::<[__m256; 2], __m512>([low, high]);
        split_floats(floats: __m512) -> [__m256; 2] = std::mem::transmute::<__m512, [__m256; 2]>(floats);
        repeat(half: __m256i) -> __m512i = _mm512_broadcast_i64x4(half);
        load(at: *const __m256i) -> __m512i = _mm512_loadu_si512(at.cast());
        load_floats(at: *const f32) -> __m512 = _mm512_loadu_ps(at);
        store_floats(at: *mut f32, floats: __m512) = _mm512_storeu_ps(at, floats);
        splat(value: i32) -> __m512i = _mm512_set1_epi32(value);
        splat_float(value: f32) -> __m512 = _mm512_set1_ps(value);
        transpose(rows: [__m512i; 8]) -> [__m512i; 8] = transpose::eight_by_eight_twice(rows);
        swap1(lanes: __m512i) -> __m512i = _mm512_shuffle_epi32::<0xb1>(lanes);
        swap2(lanes: __m512i) -> __m512i = _mm512_shuffle_epi32::<0x4e>(lanes);
        swap4(lanes: __m512i) -> __m512i = _mm512_shuffle_i32x4::<0xb1>(lanes, lanes);
        spread_quarters(lanes: __m512i) -> [__m512i; 2] =
            [_mm512_shuffle_i32x4::<0xa0>(lanes, lanes), _mm512_shuffle_i32x4::<0xf5>(lanes, lanes)];
        alternate(even: __m512i, odd: __m512i) -> __m512i = _mm512_mask_blend_epi32(0xaaaa, even, odd);
        shuffle8(bytes: __m512i, indices: __m512i) -> __m512i = _mm512_shuffle_epi8(bytes, indices);
        and(a: __m512i, b: __m512i) -> __m512i = _mm512_and_si512(a, b);
        or(a: __m512i, b: __m512i) -> __m512i = _mm512_or_si512(a, b);
        shift_left16(a: __m512i, bits: usize) -> __m512i = _mm512_sll_epi16(a, _mm_cvtsi32_si128(bits as i32));
        shift_right16(a: __m512i, bits: usize) -> __m512i = _mm512_srl_epi16(a, _mm_cvtsi32_si128(bits as i32));
        shift_each_right(a: __m512i, bits: __m512i) -> __m512i = _mm512_srlv_epi32(a, bits);
        sub16(a: __m512i, b: __m512i) -> __m512i = _mm512_sub_epi16(a, b);
        mul16(a: __m512i, b: __m512i) -> __m512i = _mm512_mullo_epi16(a, b);
        bits_of(floats: __m512) -> __m512i = _mm512_castps_si512(floats);
        from_bits(bits: __m512i) -> __m512 = _mm512_castsi512_ps(bits);
        add8(a: __m512i, b: __m512i) -> __m512i = _mm512_add_epi8(a, b);
        abs8(bytes: __m512i) -> __m512i = _mm512_abs_epi8(bytes);
        signs8(bytes: __m512i) -> __mmask64 = _mm512_movepi8_mask(bytes);
        apply_signs8(bytes: __m512i, signs: __mmask64) -> __m512i = _mm512_mask_sub_epi8(bytes, signs, _mm512_setzero_si512(), bytes);
        pairs8(unsigned: __m512i, signed: __m512i) -> __m512i = _mm512_maddubs_epi16(unsigned, signed);
        pairs16(a: __m512i, b: __m512i) -> __m512i = _mm512_madd_epi16(a, b);
        add16(a: __m512i, b: __m512i) -> __m512i = _mm512_add_epi16(a, b);
        add(a: __m512i, b: __m512i) -> __m512i = _mm512_add_epi32(a, b);
        sub(a: __m512i, b: __m512i) -> __m512i = _mm512_sub_epi32(a, b);
        mul(a: __m512i, b: __m512i) -> __m512i = _mm512_mullo_epi32(a, b);
        high16(a: __m512i) -> __m512i = _mm512_srai_epi32::<16>(a);
        to_floats(a: __m512i) -> __m512 = _mm512_cvtepi32_ps(a);
        add_floats(a: __m512, b: __m512) -> __m512 = _mm512_add_ps(a, b);
        mul_floats(a: __m512, b: __m512) -> __m512 = _mm512_mul_ps(a, b);
        fmadd(a: __m512, b: __m512, c: __m512) -> __m512 = _mm512_fmadd_ps(a, b, c);
        fnmadd(a: __m512, b: __m512, c: __m512) -> __m512 = _mm512_fnmadd_ps(a, b, c);
    }
}

pub(crate) type Int<I> = <<I as Isa>::R as Registers>::Int;
pub(crate) type Float<I> = <<I as Isa>::R as Registers>::Float;

/// Registers, and a way to multiply bytes in them.
pub(crate) trait Isa: Sized {
    type R: Registers;
    /// The same way of multiplying, in one half.
    type Narrow: Narrow;
    /// With VNNI a run of products is summed in 32 bits. Without, it is summed in two halves of 16, and can overflow.
    const VNNI: bool = false;

    intrinsics! {
        extend_run(run: Int<Self>, unsigned: Int<Self>, signed: Int<Self>) -> Int<Self> =
            Self::R::add16(run, Self::R::pairs8(unsigned, signed));
        add_pairs16(sums: Int<Self>, a: Int<Self>, b: Int<Self>) -> Int<Self> = Self::R::add(sums, Self::R::pairs16(a, b));
    }

    /// Ends a run. Each lane of `scales` has its factor in both halves.
    #[inline(always)]
    unsafe fn scale_run(run: Int<Self>, scales: Int<Self>) -> Int<Self> {
        // SAFETY: see the module's note.
        unsafe { if Self::VNNI { Self::R::mul(run, Self::R::high16(scales)) } else { Self::R::pairs16(run, scales) } }
    }

    /// In each lane, the sum of four products of unsigned and signed bytes.
    #[inline(always)]
    unsafe fn dot4(unsigned: Int<Self>, signed: Int<Self>) -> Int<Self> {
        // SAFETY: see the module's note.
        unsafe {
            let run = Self::extend_run(Self::R::splat(0), unsigned, signed);
            if Self::VNNI { run } else { Self::R::pairs16(run, Self::R::splat(0x0001_0001)) }
        }
    }
}

pub(crate) trait Narrow: Isa<R = Ymm> {}

impl<I: Isa<R = Ymm>> Narrow for I {}

pub(crate) struct Avx2;
pub(crate) struct Avx512;

impl Isa for Avx2 {
    type R = Ymm;
    type Narrow = Self;
}

impl Isa for Avx512 {
    type R = Zmm;
    type Narrow = Avx2;
}

macro_rules! with_vnni {
    ($name:ident, $registers:ty, $narrow:ty, $instruction:expr, $for_pairs16:expr) => {
        pub(crate) struct $name;

        impl Isa for $name {
            type R = $registers;
            type Narrow = $narrow;
            const VNNI: bool = true;
            intrinsics! {
                extend_run(run: Int<Self>, unsigned: Int<Self>, signed: Int<Self>) -> Int<Self> = $instruction(run, unsigned, signed);
                add_pairs16(sums: Int<Self>, a: Int<Self>, b: Int<Self>) -> Int<Self> = $for_pairs16(sums, a, b);
            }
        }
    };
}

// No sum comes near saturating. The compiler would split the plain form of the second instruction in two.
with_vnni!(AvxVnni, Ymm, Self, _mm256_dpbusd_avx_epi32, _mm256_dpwssds_avx_epi32);
with_vnni!(Avx512Vl, Ymm, Self, _mm256_dpbusd_epi32, _mm256_dpwssds_epi32);
with_vnni!(Avx512Vnni, Zmm, Avx512Vl, _mm512_dpbusd_epi32, _mm512_dpwssds_epi32);
#[cfg(test)]
with_vnni!(ImitatedVnni, Ymm, Self, imitate_vnni, Avx2::add_pairs16);

/// The same sums, for bytes whose pairs fit 16 bits, so that all but the one instruction can be tested on any CPU.
#[cfg(test)]
#[inline(always)]
unsafe fn imitate_vnni(run: __m256i, unsigned: __m256i, signed: __m256i) -> __m256i {
    // SAFETY: see the module's note.
    unsafe { Ymm::add(run, Avx2::dot4(unsigned, signed)) }
}

/// As the host does: halves, halves again, and then neighbours.
#[inline(always)]
pub(crate) unsafe fn sum_lanes(lanes: __m256) -> f32 {
    // SAFETY: see the module's note.
    unsafe {
        let four = _mm_add_ps(_mm256_extractf128_ps::<1>(lanes), _mm256_castps256_ps128(lanes));
        let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
        _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
    }
}

/// The half-precision number at `at`, in every lane.
#[inline(always)]
pub(crate) unsafe fn splat_half(at: *const u8) -> __m256 {
    // SAFETY: see the module's note.
    unsafe { _mm256_cvtph_ps(_mm_set1_epi16(at.cast::<i16>().read_unaligned())) }
}

/// Asks for the `bytes` that lie some way past `at`, in one of so many bands. Prefetches cannot fault.
#[inline(always)]
pub(crate) unsafe fn fetch_ahead(at: *const u8, bytes: usize, bands: usize) {
    const BYTES_IN_FLIGHT: usize = 1536;
    for line in 0..bytes.div_ceil(64) {
        // SAFETY: see the module's note.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(at.wrapping_add(BYTES_IN_FLIGHT / bands + line * 64).cast()) };
    }
}

/// Asks for the `bytes` at `start`, and keeps them out of the nearest cache. Prefetches cannot fault.
#[inline(always)]
pub(crate) unsafe fn fetch_for_later(start: *const u8, bytes: usize) {
    for line in 0..bytes.div_ceil(64) {
        // SAFETY: see the module's note.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(start.wrapping_add(line * 64).cast()) };
    }
}

/// Sixteen bytes' low nibbles, then their high ones.
#[inline(always)]
pub(crate) unsafe fn nibbles(at: *const u8) -> __m256i {
    // SAFETY: see the module's note.
    unsafe {
        let twice = _mm256_broadcastsi128_si256(_mm_loadu_si128(at.cast()));
        _mm256_and_si256(_mm256_srlv_epi64(twice, _mm256_set_epi64x(4, 4, 0, 0)), _mm256_set1_epi8(15))
    }
}

#[inline(always)]
pub(crate) unsafe fn look_up(table: &[i8; 16], indices: __m256i) -> __m256i {
    // SAFETY: see the module's note.
    unsafe { _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast())), indices) }
}
