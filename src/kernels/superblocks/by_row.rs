//! The host's order for a few tokens: eight float lanes for each row and token, and one fused multiply-add per superblock.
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
pub(crate) unsafe fn sweep<S: Superblock, I: Isa, const T: usize>(product: &Product, first: usize) -> usize {
    let inputs: [*const u8; T] = std::array::from_fn(|token| product.inputs[first + token]);
    let mut room = [[MaybeUninit::uninit(); _]; _];
    // SAFETY: see the module's note.
    unsafe {
        for step in 0..product.rows_in_a_band(I::R::HALVES) {
            let rows = Rows::from::<S, I>(product, step, &mut room);
            let mut sums = [I::R::splat_float(0.0); T];
            let mut sums_apart = sums;
            for number in 0..product.width / VALUES {
                let dots = rows.multiply::<S, I, T>(number, inputs);
                for token in 0..T {
                    add::<S, I, T>(&dots, token, &mut sums[token], &mut sums_apart[token]);
                }
            }
            for token in 0..T {
                rows.store::<I>(total::<S, I::R>(sums[token], sums_apart[token]), product.outputs[first + token]);
            }
        }
    }
    T
}

/// `apart` is for minimums or eighths. Where the host has four running sums of those, or one, lanes repeat them.
#[inline(always)]
unsafe fn add<S: Superblock, I: Isa, const T: usize>(
    dots: &Dots<I, T>,
    token: usize,
    sums: &mut Float<I>,
    apart: &mut Float<I>,
) {
    // SAFETY: see the module's note.
    unsafe {
        let scale = I::R::mul_floats(dots.input_scale(token), dots.d::<S>());
        let mut lanes = dots.lanes[token];
        match S::OFFSETS {
            Offsets::None | Offsets::BiasByCode(_) | Offsets::Signs(_) => {}
            Offsets::BiasByGroup(_) => lanes = I::R::sub(lanes, dots.offsets::<S>(token)),
            Offsets::EighthsInEight => *apart = I::R::fmadd(scale, I::R::to_floats(dots.eighths[token]), *apart),
            Offsets::MinsInSums => {
                let min_scale = I::R::mul_floats(dots.input_scale(token), dots.dmin::<S>());
                *sums = I::R::fnmadd(min_scale, I::R::to_floats(dots.offsets::<S>(token)), *sums);
            }
            Offsets::MinsInFour | Offsets::MinsInOne | Offsets::EighthsInOne => {
                let eight = dots.offsets::<S>(token);
                let four = I::R::add(eight, I::R::swap1(eight));
                let offsets = if S::OFFSETS == Offsets::MinsInFour { four } else { sum_alternate::<I::R>(four) };
                let scale = match S::OFFSETS {
                    Offsets::EighthsInOne => scale,
                    _ => I::R::mul_floats(dots.input_scale(token), dots.dmin::<S>()),
                };
                *apart = I::R::fnmadd(scale, I::R::to_floats(offsets), *apart);
            }
        }
        *sums = I::R::fmadd(scale, I::R::to_floats(lanes), *sums);
    }
}

#[inline(always)]
unsafe fn total<S: Superblock, R: Registers>(sums: R::Float, apart: R::Float) -> R::Float {
    // SAFETY: see the module's note.
    unsafe {
        let sum = sum_eight::<R>(sums);
        let factor = R::splat_float(S::FACTOR);
        match S::OFFSETS {
            Offsets::MinsInFour => R::add_floats(sum, sum_every_other::<R>(apart)),
            Offsets::MinsInOne => R::add_floats(sum, apart),
            Offsets::Signs(_) => R::mul_floats(factor, sum),
            Offsets::EighthsInOne => R::fnmadd(apart, factor, sum),
            Offsets::EighthsInEight => R::fmadd(sum_eight::<R>(apart), factor, sum),
            _ => sum,
        }
    }
}

/// These two add by halves, as the host does.
#[inline(always)]
unsafe fn sum_every_other<R: Registers>(lanes: R::Float) -> R::Float {
    // SAFETY: see the module's note.
    unsafe {
        let four = R::add_floats(lanes, R::from_bits(R::swap4(R::bits_of(lanes))));
        R::add_floats(four, R::from_bits(R::swap2(R::bits_of(four))))
    }
}

#[inline(always)]
unsafe fn sum_eight<R: Registers>(lanes: R::Float) -> R::Float {
    // SAFETY: see the module's note.
    unsafe {
        let two = sum_every_other::<R>(lanes);
        R::add_floats(two, R::from_bits(R::swap1(R::bits_of(two))))
    }
}
