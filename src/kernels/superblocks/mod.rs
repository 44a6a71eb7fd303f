//! Formats with superblocks of 256 weights, times Q8_K inputs. The host has two orders for them, and so have we.
#![allow(clippy::needless_range_loop, reason = "loops of constant length are what the compiler unrolls into registers")]

mod by_row;
mod coded;
mod formats;
mod input;
mod q4_k;
mod rows;
mod tiled;
mod whole_by_row;

use std::marker::PhantomData;

pub(crate) use coded::{Iq1M, Iq1S, Iq2S, Iq2Xs, Iq2Xxs, Iq3S, Iq3Xxs};
pub(crate) use formats::{Iq4Xs, OlderQ6K, Q2K, Q3K, Q4K, Q5K, Q6K};

use super::format::Format;
use super::isa::{Isa, Registers};
use super::product::Product;
use formats::Superblock;
use input::VALUES;

pub(crate) struct Of<S>(PhantomData<S>);

const fn has_own_kernel<S: Superblock, I: Isa>() -> bool {
    S::IS_Q4_K && I::VNNI && I::R::HALVES == 2
}

impl<S: Superblock> Format for Of<S> {
    const GRAIN: usize = VALUES;

    #[inline(always)]
    unsafe fn few<I: Isa>(product: &Product) {
        if const { has_own_kernel::<S, I>() } {
            // SAFETY: the caller vouches for the product, and those are the sets of the one `Isa` that comes here.
            return unsafe { q4_k::multiply::<false>(product) };
        }
        let mut token = 0;
        while token < product.inputs.len() {
            // SAFETY: the caller vouches for the CPU and the product, and no arm takes more tokens than are left.
            token += unsafe {
                match product.inputs.len() - token {
                    1 => by_row::sweep::<S, I, 1>(product, token),
                    4 | 7 if I::R::HALVES == 2 => by_row::sweep::<S, I, 4>(product, token),
                    2 | 4 => by_row::sweep::<S, I, 2>(product, token),
                    _ => by_row::sweep::<S, I, 3>(product, token),
                }
            };
        }
    }

    #[inline(always)]
    unsafe fn many<I: Isa>(product: &Product) -> usize {
        // SAFETY: as above.
        unsafe { tiled::multiply::<S, I>(product) };
        0
    }

    const FAST_GRAIN: usize = VALUES;

    #[inline(always)]
    unsafe fn fast_few<I: Isa>(product: &Product) {
        if const { has_own_kernel::<S, I>() } {
            // SAFETY: the caller vouches for the product, and those are the sets of the one `Isa` that comes here.
            return unsafe { q4_k::multiply::<true>(product) };
        }
        let mut token = 0;
        while token < product.inputs.len() {
            // SAFETY: as for `few`.
            token += unsafe {
                match product.inputs.len() - token {
                    1 => whole_by_row::sweep::<S, I, 1>(product, token),
                    4 | 7 if I::R::HALVES == 2 => whole_by_row::sweep::<S, I, 4>(product, token),
                    2 | 4 => whole_by_row::sweep::<S, I, 2>(product, token),
                    _ => whole_by_row::sweep::<S, I, 3>(product, token),
                }
            };
        }
    }
}
