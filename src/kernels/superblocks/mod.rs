//! Formats with superblocks of 256 weights, times Q8_K inputs. The host has two orders for them, and so have we.
#![allow(clippy::needless_range_loop, reason = "loops of constant length are what the compiler unrolls into registers")]

mod by_row;
mod coded;
mod formats;
mod input;
mod tiled;
mod whole_by_row;

use std::marker::PhantomData;

pub(crate) use coded::{Iq1M, Iq1S, Iq2S, Iq2Xs, Iq2Xxs, Iq3S, Iq3Xxs};
pub(crate) use formats::{Iq4Xs, OlderQ6K, Q2K, Q3K, Q4K, Q5K, Q6K};

use super::format::Format;
use super::isa::{Isa, Narrow};
use super::product::Product;
use formats::Superblock;
use input::VALUES;

pub(crate) struct Of<S>(PhantomData<S>);

impl<S: Superblock> Format for Of<S> {
    const GRAIN: usize = VALUES;

    #[inline(always)]
    unsafe fn few<I: Narrow>(product: &Product) {
        let mut token = 0;
        while token < product.inputs.len() {
            // SAFETY: the caller vouches for the CPU and the product, and no arm takes more tokens than are left.
            token += unsafe {
                match product.inputs.len() - token {
                    1 => by_row::sweep::<S, 1>(product, token),
                    2 | 4 => by_row::sweep::<S, 2>(product, token),
                    _ => by_row::sweep::<S, 3>(product, token),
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
    unsafe fn fast_few<I: Narrow>(product: &Product) {
        let mut token = 0;
        while token < product.inputs.len() {
            // SAFETY: as for `few`.
            token += unsafe {
                match product.inputs.len() - token {
                    1 => whole_by_row::sweep::<S, 1>(product, token),
                    _ => whole_by_row::sweep::<S, 2>(product, token),
                }
            };
        }
    }
}
