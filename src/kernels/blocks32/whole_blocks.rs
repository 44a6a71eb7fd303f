//! The `fast` order: a block's integer sum is whole before it is scaled, and each eight blocks have a sum of their own.
//!
//! So a lane can be a row, for any number of tokens. A strip of rows is unpacked and transposed once, and four bytes of
//! input are broadcast across it. Every function here needs the CPU to have its set, and a valid product.

use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use super::formats::Block;
use super::input::{INPUT_BYTES, SCALE_BYTES, VALUES};
use crate::kernels::isa::{Avx2, Float, Int, Isa, Registers, fetch_for_later, splat_half};
use crate::kernels::product::Product;

/// Blocks that share a running sum.
pub(super) const GROUP: usize = 8;
/// Of four values each.
const STEPS: usize = VALUES / 4;

/// One block of `N` registers of rows.
struct Strip<I: Isa, const N: usize> {
    codes: [[Int<I>; N]; STEPS],
    scales: [Float<I>; N],
}

/// What one block of one token has besides its values.
#[derive(Clone, Copy)]
pub(super) struct InputBlock {
    /// It makes up for the weights' bias.
    pub start: i32,
    pub scale: f32,
}

/// What makes codes unsigned, as the instructions take one such operand. Without VNNI, pairs of large codes would
/// overflow, so those keep their signs.
pub(super) const fn bias<B: Block, I: Isa>() -> u8 {
    if I::VNNI || B::RUN > 1 { B::BIAS } else { 0 }
}

/// Up to `BATCH` tokens share one unpacking of the weights, if they have no more than `ROOM` blocks in all.
#[inline(always)]
pub(super) unsafe fn multiply<B: Block, I: Isa, const N: usize, const BATCH: usize, const ROOM: usize>(
    product: &Product,
) {
    let blocks = product.width / VALUES;
    let height = 8 * N * I::R::HALVES;
    let tokens = product.inputs.len();
    let batches = tokens.div_ceil(BATCH.min(ROOM / blocks));
    let batch_tokens = tokens.div_ceil(batches.max(1)).max(1);

    let mut described = [const { MaybeUninit::<InputBlock>::uninit() }; ROOM];
    let mut strips = [const { MaybeUninit::<Strip<I, N>>::uninit() }; GROUP];
    // SAFETY: see the module's note. Outputs are written only up to the product's last row.
    unsafe {
        let zeros = [I::R::splat_float(0.0); N];
        let mut totals = [zeros; BATCH];
        for (inputs, outputs) in product.inputs.chunks(batch_tokens).zip(product.outputs.chunks(batch_tokens)) {
            let described = describe(inputs, blocks, bias::<B, I>(), &mut described);
            let totals = &mut totals[..inputs.len()];
            for top in (0..product.rows).step_by(height) {
                totals.fill(zeros);
                for first in (0..blocks).step_by(GROUP) {
                    let strips = unpack::<B, I, N>(product, top, first, &mut strips[..GROUP.min(blocks - first)]);
                    let group = Group { strips, first, inputs, described: &described[first * inputs.len()..] };
                    group.add_to::<B>(totals);
                }
                for (output, total) in outputs.iter().zip(totals.iter()) {
                    store(total, output.add(top), product.rows - top);
                }
            }
        }
    }
}

/// Of as many floats as there are, or `most`.
#[inline(always)]
unsafe fn store<F: Copy, const N: usize>(totals: &[F; N], output: *mut f32, most: usize) {
    // SAFETY: the caller vouches for the output.
    unsafe {
        if size_of_val(totals) <= most * size_of::<f32>() {
            output.cast::<[F; N]>().write_unaligned(*totals);
        } else {
            output.copy_from_nonoverlapping(totals.as_ptr().cast(), most);
        }
    }
}

/// A register's rows from `top` on, by half. Past the end, the last row is simply computed again.
#[inline(always)]
fn starts_of<I: Isa>(product: &Product, top: usize) -> [[*const u8; 8]; 2] {
    let mut starts = [[product.weights; 8]; 2];
    for row in 0..16 {
        let number = (top + row % (8 * I::R::HALVES)).min(product.rows - 1);
        starts[row / 8][row % 8] = product.weights.wrapping_add(number * product.row_stride);
    }
    starts
}

#[inline(always)]
unsafe fn strip_of<B: Block, I: Isa>(starts: &[[*const u8; 8]; 2], block: usize) -> Strip<I, 1> {
    let offset = block * B::BYTES;
    // SAFETY: see the module's note.
    unsafe {
        let bias = I::R::splat(i32::from_ne_bytes([bias::<B, I>(); 4]));
        let mut rows = [bias; STEPS];
        for row in 0..8 {
            let values = I::R::join(B::values(starts[0][row].add(offset)), B::values(starts[1][row].add(offset)));
            rows[row] = I::R::add8(values, bias);
        }
        let scales = I::R::join_floats(B::scales(&starts[0], offset), B::scales(&starts[1], offset));
        Strip { codes: I::R::transpose(rows).map(|column| [column]), scales: [scales] }
    }
}

/// By block, and then by token.
#[inline(always)]
pub(super) unsafe fn describe<'a>(
    inputs: &[*const u8],
    blocks: usize,
    bias: u8,
    room: &'a mut [MaybeUninit<InputBlock>],
) -> &'a [InputBlock] {
    // SAFETY: see the module's note. What is returned has just been written.
    unsafe {
        for (token, input) in inputs.iter().enumerate() {
            for block in 0..blocks {
                let at = input.add(block * INPUT_BYTES);
                let eight = Avx2::dot4(_mm256_set1_epi8(1), _mm256_loadu_si256(at.add(SCALE_BYTES).cast()));
                let four = _mm_add_epi32(_mm256_castsi256_si128(eight), _mm256_extracti128_si256::<1>(eight));
                let two = _mm_add_epi32(four, _mm_unpackhi_epi64(four, four));
                let sum = _mm_cvtsi128_si32(_mm_add_epi32(two, _mm_srli_epi64::<32>(two)));
                let found = InputBlock { start: -sum * i32::from(bias), scale: _mm256_cvtss_f32(splat_half(at)) };
                room[block * inputs.len() + token].write(found);
            }
        }
        room[..blocks * inputs.len()].assume_init_ref()
    }
}

/// The rows from `top` on, and a strip for each block from `first` on.
#[inline(always)]
unsafe fn unpack<'a, B: Block, I: Isa, const N: usize>(
    product: &Product,
    top: usize,
    first: usize,
    room: &'a mut [MaybeUninit<Strip<I, N>>],
) -> &'a [Strip<I, N>] {
    let rows = 8 * I::R::HALVES;
    let next_rows = product.weights.wrapping_add((top + N * rows) * product.row_stride);
    // SAFETY: see the module's note. All of `room` is written.
    unsafe {
        for register in 0..N {
            let starts = starts_of::<I>(product, top + register * rows);
            for (block, place) in (first..).zip(room.iter_mut()) {
                fetch_for_later(next_rows.wrapping_add((block * N + register) * rows * B::BYTES), rows * B::BYTES);
                let strip = strip_of::<B, I>(&starts, block);
                let place = place.as_mut_ptr();
                for step in 0..STEPS {
                    (*place).codes[step][register] = strip.codes[step][0];
                }
                (*place).scales[register] = strip.scales[0];
            }
        }
        room.assume_init_ref()
    }
}

/// Some blocks of a strip of rows, and the tokens that they multiply.
struct Group<'a, I: Isa, const N: usize> {
    strips: &'a [Strip<I, N>],
    first: usize,
    inputs: &'a [*const u8],
    described: &'a [InputBlock],
}

impl<I: Isa, const N: usize> Group<'_, I, N> {
    #[inline(always)]
    unsafe fn add_to<B: Block>(&self, totals: &mut [[Float<I>; N]]) {
        let mut token = 0;
        while token < totals.len() {
            // SAFETY: see the module's note. No arm takes more tokens than are left.
            token += unsafe {
                match totals.len() - token {
                    6.. if I::R::HALVES == 2 => self.tile::<B, 6>(token, totals),
                    4.. => self.tile::<B, 4>(token, totals),
                    2.. => self.tile::<B, 2>(token, totals),
                    _ => self.tile::<B, 1>(token, totals),
                }
            };
        }
    }

    /// Returns `T`.
    #[inline(always)]
    unsafe fn tile<B: Block, const T: usize>(&self, first_token: usize, totals: &mut [[Float<I>; N]]) -> usize {
        // SAFETY: see the module's note. Each of these blocks has been described for every token.
        unsafe {
            let mut values = [self.inputs[first_token]; T];
            for token in 0..T {
                values[token] = self.inputs[first_token + token].add(self.first * INPUT_BYTES + SCALE_BYTES);
            }
            let mut sums = [[I::R::splat_float(0.0); N]; T];
            for (block, strip) in self.strips.iter().enumerate() {
                let described = &*self.described.as_ptr().add(block * self.inputs.len() + first_token).cast();
                let dots = whole_dots::<B, I, N, T>(strip, &values, block * INPUT_BYTES, described);
                for token in 0..T {
                    let input_scale = I::R::splat_float(described[token].scale);
                    for register in 0..N {
                        let scale = I::R::mul_floats(strip.scales[register], input_scale);
                        let dot = I::R::to_floats(dots[token][register]);
                        sums[token][register] = I::R::fmadd(scale, dot, sums[token][register]);
                    }
                }
            }
            let totals = &mut totals[first_token..][..T];
            for token in 0..T {
                for register in 0..N {
                    totals[token][register] = I::R::add_floats(totals[token][register], sums[token][register]);
                }
            }
        }
        T
    }
}

/// Each token's block lies `offset` bytes past its `values`.
#[inline(always)]
unsafe fn whole_dots<B: Block, I: Isa, const N: usize, const T: usize>(
    strip: &Strip<I, N>,
    values: &[*const u8; T],
    offset: usize,
    described: &[InputBlock; T],
) -> [[Int<I>; N]; T] {
    let run_steps = if I::VNNI { STEPS } else { B::RUN };
    // SAFETY: see the module's note.
    unsafe {
        let zeros = [[I::R::splat(0); N]; T];
        let mut dots = zeros;
        for token in 0..T {
            dots[token] = [I::R::splat(described[token].start); N];
        }
        for run in 0..STEPS / run_steps {
            let mut runs = if I::VNNI { dots } else { zeros };
            for step in run * run_steps..(run + 1) * run_steps {
                for token in 0..T {
                    let input = I::R::splat(values[token].add(offset + 4 * step).cast::<i32>().read_unaligned());
                    for register in 0..N {
                        let codes = strip.codes[step][register];
                        let so_far = runs[token][register];
                        runs[token][register] = if bias::<B, I>() == 0 {
                            I::extend_run(so_far, I::R::abs8(codes), I::R::apply_signs8(input, I::R::signs8(codes)))
                        } else {
                            I::extend_run(so_far, codes, input)
                        };
                    }
                }
            }
            if I::VNNI {
                return runs;
            }
            for token in 0..T {
                for register in 0..N {
                    let widened = I::R::pairs16(runs[token][register], I::R::splat(0x0001_0001));
                    dots[token][register] = I::R::add(dots[token][register], widened);
                }
            }
        }
        dots
    }
}
