//! Chooses a kernel by CPU, and holds what the x86 kernels share.

use std::arch::x86_64::*;

use super::blocks32::{self, Iq4Nl, Mxfp4, Q4_0, Q5_0, Q8_0};
use super::{Kernel, Mode, Product};

/// A way to multiply bytes. Its functions may be called only where the CPU has its instructions.
pub trait Isa {
    /// In each 32-bit lane, the sum of four products of unsigned and signed bytes.
    unsafe fn dot4(unsigned: __m256i, signed: __m256i) -> __m256i;
}

/// One weight format's product, written once for every `Isa`.
pub trait Format {
    /// A row's width is a multiple of this.
    const GRAIN: usize;
    unsafe fn multiply<I: Isa>(product: &Product);
}

struct Avx2;
struct AvxVnni;
struct Avx512Vnni;

impl Isa for Avx2 {
    #[inline(always)]
    unsafe fn dot4(unsigned: __m256i, signed: __m256i) -> __m256i {
        // SAFETY: the caller vouches for AVX2.
        unsafe { _mm256_madd_epi16(_mm256_maddubs_epi16(unsigned, signed), _mm256_set1_epi16(1)) }
    }
}

impl Isa for AvxVnni {
    #[inline(always)]
    unsafe fn dot4(unsigned: __m256i, signed: __m256i) -> __m256i {
        // SAFETY: the caller vouches for AVX-VNNI.
        unsafe { _mm256_dpbusd_avx_epi32(_mm256_setzero_si256(), unsigned, signed) }
    }
}

impl Isa for Avx512Vnni {
    #[inline(always)]
    unsafe fn dot4(unsigned: __m256i, signed: __m256i) -> __m256i {
        // SAFETY: the caller vouches for AVX-512 VNNI and VL.
        unsafe { _mm256_dpbusd_epi32(_mm256_setzero_si256(), unsigned, signed) }
    }
}

/// Compiles a format's product for one instruction set.
macro_rules! entry {
    ($name:ident, $isa:ty, $features:literal) => {
        #[target_feature(enable = $features)]
        unsafe fn $name<F: Format>(product: &Product) {
            // SAFETY: `kernel` checked the CPU, and the caller vouches for the product.
            unsafe { F::multiply::<$isa>(product) }
        }
    };
}

entry!(with_avx2, Avx2, "avx2,fma,f16c");
entry!(with_avx_vnni, AvxVnni, "avx2,fma,f16c,avxvnni");
entry!(with_avx512_vnni, Avx512Vnni, "avx2,fma,f16c,avx512vnni,avx512vl");

fn kernel<F: Format>(mode: Mode, width: usize) -> Result<Kernel, &'static str> {
    if !(is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c")) {
        return Err("this CPU lacks AVX2");
    }
    let kernel: Kernel = match mode {
        Mode::Hoisted => with_avx2::<F>,
        Mode::Vnni if is_x86_feature_detected!("avx512vnni") && is_x86_feature_detected!("avx512vl") => {
            with_avx512_vnni::<F>
        }
        Mode::Vnni if is_x86_feature_detected!("avxvnni") => with_avx_vnni::<F>,
        Mode::Vnni => return Err("this CPU lacks VNNI"),
    };
    if width.is_multiple_of(F::GRAIN) { Ok(kernel) } else { Err("the width does not suit the type") }
}

pub fn find(mode: Mode, format: u32, width: usize) -> Result<Kernel, &'static str> {
    match format {
        2 => kernel::<blocks32::Of<Q4_0>>(mode, width),
        6 => kernel::<blocks32::Of<Q5_0>>(mode, width),
        8 => kernel::<blocks32::Of<Q8_0>>(mode, width),
        20 => kernel::<blocks32::Of<Iq4Nl>>(mode, width),
        39 => kernel::<blocks32::Of<Mxfp4>>(mode, width),
        _ => Err("the type is not covered"),
    }
}

/// Sums the lanes as the host does: halves, then quarters, then neighbours.
#[inline(always)]
pub unsafe fn sum_lanes(lanes: __m256) -> f32 {
    // SAFETY: the caller vouches for AVX2.
    unsafe {
        let four = _mm_add_ps(_mm256_extractf128_ps::<1>(lanes), _mm256_castps256_ps128(lanes));
        let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
        _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
    }
}

/// The half-precision number at `at`, in every lane.
#[inline(always)]
pub unsafe fn splat_half(at: *const u8) -> __m256 {
    // SAFETY: the caller vouches for F16C and two readable bytes.
    unsafe { _mm256_cvtph_ps(_mm_set1_epi16(at.cast::<i16>().read_unaligned())) }
}
