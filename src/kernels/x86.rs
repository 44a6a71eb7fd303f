//! Chooses a kernel by CPU.

use super::blocks32::{self, Iq4Nl, Mxfp4, Q4_0, Q5_0, Q8_0};
use super::format::Format;
use super::isa::{Avx2, Avx512, Avx512Vnni, AvxVnni};
use super::product::{Kernel, Mode, Product};
use super::superblocks::{
    self, Iq1M, Iq1S, Iq2S, Iq2Xs, Iq2Xxs, Iq3S, Iq3Xxs, Iq4Xs, OlderQ6K, Q2K, Q3K, Q4K, Q5K, Q6K,
};
use crate::ggml_type::GgmlType;

/// Compiles one of a format's products for one instruction set.
macro_rules! entry {
    ($name:ident, $product:ident $(-> $result:ty)?, $isa:ty, $features:literal) => {
        #[target_feature(enable = $features)]
        unsafe fn $name<F: Format>(product: &Product) $(-> $result)? {
            // SAFETY: `kernel` checked the CPU, and the caller vouches for the product.
            unsafe { F::$product::<$isa>(product) }
        }
    };
}

/// Declares a function that gives a format's product for few tokens, in a mode's order.
macro_rules! few {
    ($name:ident, $isa:ty, $features:literal) => {
        fn $name<F: Format>(mode: Mode) -> unsafe fn(&Product) {
            entry!(as_the_host, few, $isa, $features);
            entry!(fast, fast_few, $isa, $features);
            if mode == Mode::Fast { fast::<F> } else { as_the_host::<F> }
        }
    };
}

/// The same for many tokens.
macro_rules! many {
    ($name:ident, $isa:ty, $features:literal) => {
        fn $name<F: Format>(mode: Mode) -> unsafe fn(&Product) -> usize {
            entry!(as_the_host, many -> usize, $isa, $features);
            entry!(fast, fast_many -> usize, $isa, $features);
            if mode == Mode::Fast && F::HAS_FAST_MANY { fast::<F> } else { as_the_host::<F> }
        }
    };
}

few!(few_avx2, Avx2, "avx2,fma,f16c");
few!(few_avx_vnni, AvxVnni, "avx2,fma,f16c,avxvnni");
few!(few_avx512_vnni, Avx512Vnni, "avx2,fma,f16c,avx512bw,avx512vnni,avx512vl");
many!(many_avx2, Avx2, "avx2,fma,f16c");
many!(many_avx_vnni, AvxVnni, "avx2,fma,f16c,avxvnni");
many!(many_avx512, Avx512, "avx2,fma,f16c,avx512bw");
many!(many_avx512_vnni, Avx512Vnni, "avx2,fma,f16c,avx512bw,avx512vnni");

pub(super) fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c")
}

fn kernel<F: Format>(mode: Mode, width: usize) -> Result<Kernel, &'static str> {
    if !has_avx2() {
        return Err("this CPU lacks AVX2");
    }
    let has_avx512 = is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vl");
    let may_use_vnni = mode != Mode::Hoisted;
    let kernel = if may_use_vnni && has_avx512 && is_x86_feature_detected!("avx512vnni") {
        Kernel { few: few_avx512_vnni::<F>(mode), many: many_avx512_vnni::<F>(mode) }
    } else if may_use_vnni && is_x86_feature_detected!("avxvnni") {
        Kernel { few: few_avx_vnni::<F>(mode), many: many_avx_vnni::<F>(mode) }
    } else if mode == Mode::Vnni {
        return Err("this CPU lacks VNNI");
    } else if has_avx512 {
        Kernel { few: few_avx2::<F>(mode), many: many_avx512::<F>(mode) }
    } else {
        Kernel { few: few_avx2::<F>(mode), many: many_avx2::<F>(mode) }
    };
    let grain = if mode == Mode::Fast { F::FAST_GRAIN } else { F::GRAIN };
    if width.is_multiple_of(grain) { Ok(kernel) } else { Err("the width does not suit the type") }
}

pub(crate) fn find(mode: Mode, format: u32, width: usize) -> Result<Kernel, &'static str> {
    match GgmlType::from_number(format) {
        Some(GgmlType::Q4_0) => kernel::<blocks32::Of<Q4_0>>(mode, width),
        Some(GgmlType::Q5_0) => kernel::<blocks32::Of<Q5_0>>(mode, width),
        Some(GgmlType::Q8_0) => kernel::<blocks32::Of<Q8_0>>(mode, width),
        Some(GgmlType::Q2_K) => kernel::<superblocks::Of<Q2K>>(mode, width),
        Some(GgmlType::Q3_K) => kernel::<superblocks::Of<Q3K>>(mode, width),
        Some(GgmlType::Q4_K) => kernel::<superblocks::Of<Q4K>>(mode, width),
        Some(GgmlType::Q5_K) => kernel::<superblocks::Of<Q5K>>(mode, width),
        Some(GgmlType::Q6_K) => kernel::<superblocks::Of<Q6K>>(mode, width),
        Some(GgmlType::IQ2_XXS) => kernel::<superblocks::Of<Iq2Xxs>>(mode, width),
        Some(GgmlType::IQ2_XS) => kernel::<superblocks::Of<Iq2Xs>>(mode, width),
        Some(GgmlType::IQ3_XXS) => kernel::<superblocks::Of<Iq3Xxs>>(mode, width),
        Some(GgmlType::IQ1_S) => kernel::<superblocks::Of<Iq1S>>(mode, width),
        Some(GgmlType::IQ4_NL) => kernel::<blocks32::Of<Iq4Nl>>(mode, width),
        Some(GgmlType::IQ3_S) => kernel::<superblocks::Of<Iq3S>>(mode, width),
        Some(GgmlType::IQ2_S) => kernel::<superblocks::Of<Iq2S>>(mode, width),
        Some(GgmlType::IQ4_XS) => kernel::<superblocks::Of<Iq4Xs>>(mode, width),
        Some(GgmlType::IQ1_M) => kernel::<superblocks::Of<Iq1M>>(mode, width),
        Some(GgmlType::MXFP4) => kernel::<blocks32::Of<Mxfp4>>(mode, width),
        _ => Err("the type is not covered"),
    }
}

pub(crate) fn find_older(mode: Mode, format: u32, width: usize) -> Option<Kernel> {
    match GgmlType::from_number(format) {
        Some(GgmlType::Q6_K) => kernel::<superblocks::Of<OlderQ6K>>(mode, width).ok(),
        _ => None,
    }
}

/// tests/llama/test_kernels.py holds this CPU's kernels to the host's bits. Here the other sets are held to those.
/// If not, it says so past the test harness, which has no way to skip and hides what a passing test prints.
#[cfg(test)]
pub(super) fn can_test_avx2() -> bool {
    if !has_avx2() {
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        let _ =
            std::io::Write::write_all(&mut std::io::stderr(), format!("SKIPPED, with no AVX2: {test}\n").as_bytes());
    }
    has_avx2()
}

#[cfg(test)]
mod tests {
    use super::super::isa::ImitatedVnni;
    use super::*;

    few!(few_imitated, ImitatedVnni, "avx2,fma,f16c");
    many!(many_imitated, ImitatedVnni, "avx2,fma,f16c");

    /// Makes each Q8_K block's sums agree with its codes, as kernels may use either.
    fn fill_in_sums(input: &mut [u8]) {
        for block in input.chunks_exact_mut(GgmlType::Q8_K.block_bytes() as usize) {
            let (codes, sums) = block[4..].split_at_mut(256);
            for (codes, sum) in codes.chunks(16).zip(sums.as_chunks_mut().0) {
                *sum = codes.iter().map(|&code| i16::from(code as i8)).sum::<i16>().to_le_bytes();
            }
        }
    }

    fn agree<F: Format>(kind: GgmlType) {
        let hoisted = kernel::<F>(Mode::Hoisted, 256).unwrap();
        let mut exact = kernels_of_each_set::<F>(Mode::Hoisted);
        exact.push(Kernel { few: few_imitated::<F>(Mode::Vnni), many: many_imitated::<F>(Mode::Vnni) });
        exact.extend(kernel::<F>(Mode::Vnni, 256));
        give_the_same_bits(kind, hoisted, &exact);

        let fast = kernel::<F>(Mode::Fast, 256).unwrap();
        let mut others = kernels_of_each_set::<F>(Mode::Fast);
        others.push(Kernel { few: fast.few, many: |product| product.inputs.len() });
        give_the_same_bits(kind, fast, &others);
    }

    fn kernels_of_each_set<F: Format>(mode: Mode) -> Vec<Kernel> {
        let mut kernels = vec![Kernel { few: few_avx2::<F>(mode), many: many_avx2::<F>(mode) }];
        if is_x86_feature_detected!("avxvnni") {
            kernels.push(Kernel { few: few_avx_vnni::<F>(mode), many: many_avx_vnni::<F>(mode) });
        }
        if is_x86_feature_detected!("avx512bw") {
            kernels.push(Kernel { few: few_avx2::<F>(mode), many: many_avx512::<F>(mode) });
        }
        kernels
    }

    fn give_the_same_bits(kind: GgmlType, chosen: Kernel, others: &[Kernel]) {
        let mut random = fastrand::Rng::with_seed(kind.block_bytes());
        for tokens in 1..40 {
            let rows = random.usize(1..40);
            let width = 256 * random.usize(1..3);
            let row_stride = width / kind.block_values() as usize * kind.block_bytes() as usize;
            // No byte has its sixth bit, so that scales of any kind stay finite, and none is -128, as no input is.
            let mut bytes = |count: usize| (0..count).map(|_| random.u8(..) & !0x40 | 1).collect::<Vec<u8>>();
            let weights = bytes(rows * row_stride);
            let mut input = bytes(tokens * 2 * width);
            if kind.block_values() == 256 {
                for token in input.chunks_mut(2 * width) {
                    fill_in_sums(token);
                }
            }
            let run = |kernel: Kernel| {
                let mut sums = vec![f32::NAN; tokens * rows];
                let inputs: Vec<_> = input.chunks(2 * width).map(<[u8]>::as_ptr).collect();
                let outputs: Vec<_> = sums.chunks_mut(rows).map(<[f32]>::as_mut_ptr).collect();
                let product =
                    Product { weights: weights.as_ptr(), rows, row_stride, width, inputs: &inputs, outputs: &outputs };
                // SAFETY: the CPU has the kernel's set, and the buffers have the product's shape.
                unsafe { kernel.run(&product) };
                assert!(sums.iter().all(|sum| sum.is_finite()));
                sums.into_iter().map(f32::to_bits).collect::<Vec<_>>()
            };
            for &other in others {
                assert_eq!(run(other), run(chosen), "{kind:?}, {tokens} tokens, {rows} rows");
            }
        }
    }

    #[test]
    fn every_instruction_set_gives_the_same_bits() {
        if !can_test_avx2() {
            return;
        }
        agree::<blocks32::Of<Q8_0>>(GgmlType::Q8_0);
        agree::<blocks32::Of<Q4_0>>(GgmlType::Q4_0);
        agree::<blocks32::Of<Q5_0>>(GgmlType::Q5_0);
        agree::<blocks32::Of<Mxfp4>>(GgmlType::MXFP4);
        agree::<blocks32::Of<Iq4Nl>>(GgmlType::IQ4_NL);
        agree::<superblocks::Of<Q2K>>(GgmlType::Q2_K);
        agree::<superblocks::Of<Q5K>>(GgmlType::Q5_K);
        agree::<superblocks::Of<Q3K>>(GgmlType::Q3_K);
        agree::<superblocks::Of<Q4K>>(GgmlType::Q4_K);
        agree::<superblocks::Of<Q6K>>(GgmlType::Q6_K);
        agree::<superblocks::Of<OlderQ6K>>(GgmlType::Q6_K);
        agree::<superblocks::Of<Iq4Xs>>(GgmlType::IQ4_XS);
    }
}
