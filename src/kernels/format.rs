//! What each family of weight formats provides.

use super::isa::{Isa, Narrow};
use super::product::Product;

/// One weight format's products, written once for every instruction set. They need that set, and a valid product.
pub(crate) trait Format {
    /// A row's width is a multiple of this.
    const GRAIN: usize;
    /// For fewer than `MANY_TOKENS`, where reading the weights is most of the work.
    unsafe fn few<I: Narrow>(product: &Product);
    /// For more. Returns how many of the last tokens it has left to `few`.
    unsafe fn many<I: Isa>(product: &Product) -> usize;
}
