//! The host's order for many tokens: each superblock's integer sums are whole before they are scaled.
//!
//! So a lane can be a row. A strip of rows is unpacked and transposed once, and four bytes of input are broadcast across
//! it. Products are summed in 16 bits for as long as they fit, which leaves one multiplication for every 32 weights.

use std::arch::x86_64::*;

use super::formats::{Indices, Offsets, Superblock};
use super::input::{CODES_AT, INPUT_BYTES, SUMS_AT, VALUES};
use crate::kernels::isa::{Int, Isa, Registers, fetch_for_later, splat_half};
use crate::kernels::product::Product;
use crate::kernels::transpose::eight_by_eight as transpose;

/// Registers of rows and tokens in a tile, and the tokens whose totals are kept at once.
const N: usize = 2;
const T: usize = 4;
const BATCH: usize = 256;
const MOST_OCTETS: usize = 2 * N;

/// One 32-bit item for each row of a strip.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Lanes([__m256i; MOST_OCTETS]);

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Floats([f32; 8 * MOST_OCTETS]);

/// One superblock of each row.
struct Strip {
    codes: [Lanes; VALUES / 4],
    /// For each group of sixteen, twice over.
    scales: [Lanes; 16],
    /// For each two groups: what the inputs' sums are multiplied by.
    offsets: [Lanes; 8],
    d: Floats,
    dmin: Floats,
}

const fn has_mins(offsets: Offsets) -> bool {
    matches!(offsets, Offsets::MinsInSums | Offsets::MinsInFour | Offsets::MinsInOne)
}

/// What makes a format's codes unsigned, in a strip.
const fn bias(offsets: Offsets) -> Option<i8> {
    match offsets {
        Offsets::BiasByCode(bias) | Offsets::BiasByGroup(bias) | Offsets::Signs(bias) => Some(bias),
        Offsets::EighthsInOne | Offsets::EighthsInEight => Some(9),
        _ => None,
    }
}

#[inline(always)]
unsafe fn biased_codes<S: Superblock>(block: *const u8, index: usize, indices: &Indices) -> __m256i {
    // SAFETY: the caller vouches for the CPU and the superblock.
    unsafe {
        let codes = S::codes(block, index, indices.as_ptr().cast());
        let signed = match S::OFFSETS {
            Offsets::Signs(_) => _mm256_sign_epi8(codes, S::signs(block, index)),
            Offsets::EighthsInOne | Offsets::EighthsInEight => _mm256_add_epi8(
                _mm256_sign_epi8(_mm256_set1_epi8(8), codes),
                _mm256_sign_epi8(_mm256_set1_epi8(1), S::signs(block, index)),
            ),
            _ => return codes,
        };
        _mm256_add_epi8(signed, _mm256_set1_epi8(bias(S::OFFSETS).unwrap_or(0)))
    }
}

#[inline(always)]
pub(crate) unsafe fn multiply<S: Superblock, I: Isa>(product: &Product) {
    let height = 8 * N * I::R::HALVES;
    // SAFETY: the caller vouches for the CPU and the product. Zero is a valid strip.
    unsafe {
        let (mut strip, mut totals): (Strip, [Floats; BATCH]) = std::mem::zeroed();
        for (inputs, outputs) in product.inputs.chunks(BATCH).zip(product.outputs.chunks(BATCH)) {
            for top in (0..product.rows).step_by(height) {
                totals[..inputs.len()].fill(Floats([0.0; _]));
                for number in 0..product.width / VALUES {
                    for octet in 0..height / 8 {
                        // Past the end, the last row and the last token are simply computed again.
                        let start = |row: usize| (top + 8 * octet + row).min(product.rows - 1) * product.row_stride;
                        let blocks = std::array::from_fn(|row| product.weights.add(start(row) + number * S::BYTES));
                        unpack::<S>(blocks, height * product.row_stride, octet, &mut strip);
                    }
                    for (inputs, totals) in inputs.chunks(T).zip(totals.as_chunks_mut().0) {
                        let input = |token: usize| inputs[token.min(inputs.len() - 1)].add(number * INPUT_BYTES);
                        tile::<S, I>(&strip, std::array::from_fn(input), totals);
                    }
                }
                for (output, totals) in outputs.iter().zip(&totals) {
                    // A constant length is copied in registers.
                    if top + height <= product.rows {
                        output.add(top).copy_from_nonoverlapping(totals.0.as_ptr(), height);
                    } else {
                        output.add(top).copy_from_nonoverlapping(totals.0.as_ptr(), product.rows - top);
                    }
                }
            }
        }
    }
}

/// Eight rows' superblocks, into their lanes of the strip. Those of the next strip lie `next` bytes on.
#[inline(always)]
unsafe fn unpack<S: Superblock>(blocks: [*const u8; 8], next: usize, octet: usize, strip: &mut Strip) {
    // SAFETY: the caller vouches for the CPU and the superblocks. Prefetches cannot fault.
    unsafe {
        let (mut codes, mut scales, mut offsets) =
            ([_mm256_setzero_si256(); 8], [_mm256_setzero_si256(); 8], [_mm256_setzero_si256(); 8]);
        let mut indices = [[_mm256_setzero_si256(); _]; 8];
        for row in 0..8 {
            S::unpack_indices(blocks[row], &mut indices[row]);
        }
        for index in 0..VALUES / 32 {
            for row in 0..8 {
                codes[row] = biased_codes::<S>(blocks[row], index, &indices[row]);
            }
            for (lanes, column) in strip.codes[8 * index..].iter_mut().zip(transpose(codes)) {
                lanes.0[octet] = column;
            }
        }
        for row in 0..8 {
            fetch_for_later(blocks[row].wrapping_add(next), S::BYTES);
            [scales[row], offsets[row]] = S::scales_and_mins(blocks[row]);
            if let Some(bias) = bias(S::OFFSETS) {
                offsets[row] = _mm256_mullo_epi16(scales[row], _mm256_set1_epi16(bias.into()));
            }
            strip.d.0[8 * octet + row] = _mm256_cvtss_f32(S::d(blocks[row])) * S::FACTOR;
            if has_mins(S::OFFSETS) {
                strip.dmin.0[8 * octet + row] = _mm256_cvtss_f32(splat_half(blocks[row].add(S::D_AT + 2)));
            }
        }
        let (scales, offsets) = (transpose(scales), transpose(offsets));
        for pair in 0..8 {
            strip.scales[2 * pair].0[octet] =
                _mm256_blend_epi16::<0xAA>(scales[pair], _mm256_slli_epi32::<16>(scales[pair]));
            strip.scales[2 * pair + 1].0[octet] =
                _mm256_blend_epi16::<0x55>(scales[pair], _mm256_srli_epi32::<16>(scales[pair]));
            strip.offsets[pair].0[octet] = offsets[pair];
        }
    }
}

#[inline(always)]
unsafe fn load<I: Isa>(lanes: &Lanes, register: usize) -> Int<I> {
    // SAFETY: the caller vouches for the CPU, and there are octets for `N` registers.
    unsafe { I::R::load(lanes.0.as_ptr().add(register * I::R::HALVES)) }
}

#[inline(always)]
unsafe fn broadcast<I: Isa>(at: *const u8) -> Int<I> {
    // SAFETY: the caller vouches for the CPU and four bytes.
    unsafe { I::R::splat(at.cast::<i32>().read_unaligned()) }
}

/// Adds one superblock of `T` tokens to their totals.
#[inline(always)]
unsafe fn tile<S: Superblock, I: Isa>(strip: &Strip, inputs: [*const u8; T], totals: &mut [Floats; T]) {
    let steps = if I::VNNI { S::GROUP / 4 } else { S::RUN };
    // SAFETY: the caller vouches for the CPU and the inputs.
    unsafe {
        let zeros = [[I::R::splat(0); T]; N];
        let (mut dots, mut offsets) = (zeros, zeros);
        for start in (0..VALUES / 4).step_by(steps) {
            let mut runs = zeros;
            for step in start..start + steps {
                for token in 0..T {
                    let input = broadcast::<I>(inputs[token].add(CODES_AT + 4 * step));
                    for register in 0..N {
                        let (codes, run) = (load::<I>(&strip.codes[step], register), runs[register][token]);
                        runs[register][token] = match S::OFFSETS {
                            Offsets::None => {
                                I::extend_run(run, I::R::abs8(codes), I::R::apply_signs8(input, I::R::signs8(codes)))
                            }
                            _ => I::extend_run(run, codes, input),
                        };
                    }
                }
            }
            for register in 0..N {
                let scales = load::<I>(&strip.scales[start / 4], register);
                for token in 0..T {
                    dots[register][token] =
                        I::R::add(dots[register][token], I::scale_run(runs[register][token], scales));
                }
            }
        }
        for pair in 0..if S::OFFSETS == Offsets::None { 0 } else { 8 } {
            for token in 0..T {
                let sums = broadcast::<I>(inputs[token].add(SUMS_AT + 4 * pair));
                for register in 0..N {
                    let factors = load::<I>(&strip.offsets[pair], register);
                    offsets[register][token] = I::add_pairs16(offsets[register][token], factors, sums);
                }
            }
        }
        for register in 0..N {
            let lane = 8 * I::R::HALVES * register;
            let (d, dmin) =
                (I::R::load_floats(strip.d.0[lane..].as_ptr()), I::R::load_floats(strip.dmin.0[lane..].as_ptr()));
            for token in 0..T {
                let (dots, offsets) = (dots[register][token], offsets[register][token]);
                let sum = match has_mins(S::OFFSETS) {
                    true => I::R::fnmadd(dmin, I::R::to_floats(offsets), I::R::mul_floats(d, I::R::to_floats(dots))),
                    false => I::R::mul_floats(d, I::R::to_floats(I::R::sub(dots, offsets))),
                };
                let (total, scale) =
                    (totals[token].0[lane..].as_mut_ptr(), inputs[token].cast::<f32>().read_unaligned());
                I::R::store_floats(total, I::R::fmadd(sum, I::R::splat_float(scale), I::R::load_floats(total)));
            }
        }
    }
}
