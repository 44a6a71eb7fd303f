//! What each family of weight formats provides.

use super::isa::Isa;
use super::product::Product;

/// One weight format's products, written once for every instruction set. They need that set, and a valid product.
pub(crate) trait Format {
    /// A row's width is a multiple of this.
    const GRAIN: usize;
    /// For fewer than `MANY_TOKENS`, where reading the weights is most of the work.
    unsafe fn few<I: Isa>(product: &Product);
    /// For more. Returns how many of the last tokens it has left to `few`.
    unsafe fn many<I: Isa>(product: &Product) -> usize;

    /// The same three in the `fast` order, in which both products give the same bits.
    const FAST_GRAIN: usize;
    unsafe fn fast_few<I: Isa>(product: &Product);
    /// Unless the format has one of its own, `many` is in that order already.
    const HAS_FAST_MANY: bool = false;
    unsafe fn fast_many<I: Isa>(product: &Product) -> usize {
        product.inputs.len()
    }
}
