//! Chooses a kernel by CPU.

use super::blocks32::{self, Iq4Nl, Mxfp4, Q4_0, Q5_0, Q8_0};
use super::isa::{Avx2, Avx512, Avx512Vl, Avx512Vnni, AvxVnni, Isa, Narrow};
use super::superblocks::{self, Iq1M, Iq1S, Iq2S, Iq2Xs, Iq2Xxs, Iq3S, Iq3Xxs, Iq4Xs, Q2K, Q3K, Q4K, Q5K, Q6K};
use super::{Kernel, Mode, Product};

/// One weight format's products, written once for every instruction set. They need that set, and a valid product.
pub trait Format {
    /// A row's width is a multiple of this.
    const GRAIN: usize;
    /// For fewer than `MANY_TOKENS`, where reading the weights is most of the work.
    unsafe fn few<I: Narrow>(product: &Product);
    /// For more. Returns how many of the last tokens it has left to `few`.
    unsafe fn many<I: Isa>(product: &Product) -> usize;
}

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

entry!(few_avx2, few, Avx2, "avx2,fma,f16c");
entry!(few_avx_vnni, few, AvxVnni, "avx2,fma,f16c,avxvnni");
entry!(few_avx512_vnni, few, Avx512Vl, "avx2,fma,f16c,avx512vnni,avx512vl");
entry!(many_avx2, many -> usize, Avx2, "avx2,fma,f16c");
entry!(many_avx_vnni, many -> usize, AvxVnni, "avx2,fma,f16c,avxvnni");
entry!(many_avx512, many -> usize, Avx512, "avx2,fma,f16c,avx512bw");
entry!(many_avx512_vnni, many -> usize, Avx512Vnni, "avx2,fma,f16c,avx512bw,avx512vnni");

pub fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c")
}

fn kernel<F: Format>(mode: Mode, width: usize) -> Result<Kernel, &'static str> {
    let has_avx512 = is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vl");
    let kernel = match mode {
        _ if !has_avx2() => return Err("this CPU lacks AVX2"),
        Mode::Hoisted if has_avx512 => Kernel { few: few_avx2::<F>, many: many_avx512::<F> },
        Mode::Hoisted => Kernel { few: few_avx2::<F>, many: many_avx2::<F> },
        Mode::Vnni if has_avx512 && is_x86_feature_detected!("avx512vnni") => {
            Kernel { few: few_avx512_vnni::<F>, many: many_avx512_vnni::<F> }
        }
        Mode::Vnni if is_x86_feature_detected!("avxvnni") => {
            Kernel { few: few_avx_vnni::<F>, many: many_avx_vnni::<F> }
        }
        Mode::Vnni => return Err("this CPU lacks VNNI"),
    };
    if width.is_multiple_of(F::GRAIN) { Ok(kernel) } else { Err("the width does not suit the type") }
}

pub fn find(mode: Mode, format: u32, width: usize) -> Result<Kernel, &'static str> {
    match format {
        2 => kernel::<blocks32::Of<Q4_0>>(mode, width),
        6 => kernel::<blocks32::Of<Q5_0>>(mode, width),
        8 => kernel::<blocks32::Of<Q8_0>>(mode, width),
        10 => kernel::<superblocks::Of<Q2K>>(mode, width),
        11 => kernel::<superblocks::Of<Q3K>>(mode, width),
        12 => kernel::<superblocks::Of<Q4K>>(mode, width),
        13 => kernel::<superblocks::Of<Q5K>>(mode, width),
        14 => kernel::<superblocks::Of<Q6K>>(mode, width),
        16 => kernel::<superblocks::Of<Iq2Xxs>>(mode, width),
        17 => kernel::<superblocks::Of<Iq2Xs>>(mode, width),
        18 => kernel::<superblocks::Of<Iq3Xxs>>(mode, width),
        19 => kernel::<superblocks::Of<Iq1S>>(mode, width),
        20 => kernel::<blocks32::Of<Iq4Nl>>(mode, width),
        21 => kernel::<superblocks::Of<Iq3S>>(mode, width),
        22 => kernel::<superblocks::Of<Iq2S>>(mode, width),
        23 => kernel::<superblocks::Of<Iq4Xs>>(mode, width),
        29 => kernel::<superblocks::Of<Iq1M>>(mode, width),
        39 => kernel::<blocks32::Of<Mxfp4>>(mode, width),
        _ => Err("the type is not covered"),
    }
}

/// tests/llama/test_kernels.py holds this CPU's kernels to the host's bits. Here the other sets are held to those.
#[cfg(test)]
mod tests {
    use super::super::isa::ImitatedVnni;
    use super::*;

    entry!(few_imitated, few, ImitatedVnni, "avx2,fma,f16c");
    entry!(many_imitated, many -> usize, ImitatedVnni, "avx2,fma,f16c");

    fn agree<F: Format>(values: usize, block_bytes: usize) {
        let mut random = fastrand::Rng::with_seed(block_bytes as u64);
        let Ok(chosen) = kernel::<F>(Mode::Hoisted, 256) else { return };
        let mut others = vec![
            Kernel { few: few_avx2::<F>, many: many_avx2::<F> },
            Kernel { few: few_imitated::<F>, many: many_imitated::<F> },
        ];
        others.extend(kernel::<F>(Mode::Vnni, 256));
        if is_x86_feature_detected!("avxvnni") {
            others.push(Kernel { few: few_avx_vnni::<F>, many: many_avx_vnni::<F> });
        }
        for tokens in 1..40 {
            let (rows, width) = (random.usize(1..40), 256 * random.usize(1..3));
            let row_stride = width / values * block_bytes;
            // No byte has its sixth bit, so that scales of any kind stay finite, and none is -128, as no input is.
            let mut bytes = |count: usize| (0..count).map(|_| random.u8(..) & !0x40 | 1).collect::<Vec<u8>>();
            let (weights, mut input) = (bytes(rows * row_stride), bytes(tokens * 2 * width));
            for block in input.chunks_mut(2 * width).flat_map(|row| row.chunks_exact_mut(292)).filter(|_| values == 256)
            {
                let (codes, sums) = block[4..].split_at_mut(256);
                for (codes, sum) in codes.chunks(16).zip(sums.as_chunks_mut().0) {
                    *sum = codes.iter().map(|&code| i16::from(code as i8)).sum::<i16>().to_le_bytes();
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
            for &other in &others {
                assert_eq!(run(other), run(chosen), "{block_bytes}-byte blocks, {tokens} tokens, {rows} rows");
            }
        }
    }

    #[test]
    fn every_instruction_set_gives_the_same_bits() {
        agree::<blocks32::Of<Q8_0>>(32, 34);
        agree::<blocks32::Of<Q4_0>>(32, 18);
        agree::<blocks32::Of<Q5_0>>(32, 22);
        agree::<blocks32::Of<Mxfp4>>(32, 17);
        agree::<blocks32::Of<Iq4Nl>>(32, 18);
        agree::<superblocks::Of<Q2K>>(256, 84);
        agree::<superblocks::Of<Q5K>>(256, 176);
        agree::<superblocks::Of<Q3K>>(256, 110);
        agree::<superblocks::Of<Q4K>>(256, 144);
        agree::<superblocks::Of<Q6K>>(256, 210);
        agree::<superblocks::Of<Iq4Xs>>(256, 136);
    }
}
