//! The order of `tiled`, for a few tokens: it gives the same bits, and transposes nothing.
//!
//! Every function here needs the CPU to have its set, and a valid product.

use std::mem::MaybeUninit;

use super::formats::{Offsets, Superblock};
use super::input::VALUES;
use super::rows::{Dots, Rows, sum_alternate};
use crate::kernels::isa::{Float, Isa, Registers};
use crate::kernels::product::Product;

/// Every row times `T` tokens from `first` on. Returns `T`.
#[inline(always)]
pub(super) unsafe fn sweep<S: Superblock, I: Isa, const T: usize>(product: &Product, first: usize) -> usize {
    let inputs: [*const u8; T] = std::array::from_fn(|token| product.inputs[first + token]);
    let mut room = [[MaybeUninit::uninit(); _]; _];
    // SAFETY: see the module's note.
    unsafe {
        for step in 0..product.rows_in_a_band(I::R::HALVES) {
            let rows = Rows::from::<S, I>(product, step, &mut room);
            let mut totals = [I::R::splat_float(0.0); T];
            for number in 0..product.width / VALUES {
                let dots = rows.multiply::<S, I, T>(number, inputs);
                for token in 0..T {
                    totals[token] = I::R::fmadd(sum::<S, I, T>(&dots, token), dots.input_scale(token), totals[token]);
                }
            }
            for token in 0..T {
                rows.store::<I>(totals[token], product.outputs[first + token]);
            }
        }
    }
    T
}

/// Before the input's scale, in the first lane of each half.
#[inline(always)]
unsafe fn sum<S: Superblock, I: Isa, const T: usize>(dots: &Dots<I, T>, token: usize) -> Float<I> {
    let lanes = dots.lanes[token];
    // SAFETY: see the module's note.
    unsafe {
        let d = I::R::mul_floats(dots.d::<S>(), I::R::splat_float(S::FACTOR));
        let in_eighths = I::R::mul(lanes, I::R::splat(8));
        let signed = match S::OFFSETS {
            Offsets::None | Offsets::BiasByCode(_) | Offsets::Signs(_) => lanes,
            Offsets::BiasByGroup(_) => I::R::sub(lanes, dots.offsets::<S>(token)),
            Offsets::EighthsInEight => I::R::add(in_eighths, dots.eighths[token]),
            Offsets::EighthsInOne => I::R::add(in_eighths, dots.offsets::<S>(token)),
            Offsets::MinsInSums | Offsets::MinsInFour | Offsets::MinsInOne => {
                // The even lanes sum the dot product, and the odd ones the minimums.
                let offsets = dots.offsets::<S>(token);
                let pairs = I::R::add(I::R::alternate(lanes, offsets), I::R::swap1(I::R::alternate(offsets, lanes)));
                let both = I::R::to_floats(sum_alternate::<I::R>(pairs));
                let offset = I::R::from_bits(I::R::swap1(I::R::bits_of(both)));
                return I::R::fnmadd(dots.dmin::<S>(), offset, I::R::mul_floats(d, both));
            }
        };
        I::R::mul_floats(d, I::R::to_floats(sum_alternate::<I::R>(I::R::add(signed, I::R::swap1(signed)))))
    }
}
