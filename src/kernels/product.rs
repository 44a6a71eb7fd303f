//! A matrix product, and the pair of functions that computes one.

/// Rows are at most this many values long, since a tile of inputs is copied to the stack.
pub(super) const MAX_WIDTH: usize = 1 << 14;
/// Where the host changes to its tiled kernels, which round differently.
pub(crate) const MANY_TOKENS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Hoisted,
    Vnni,
    Fast,
}

impl Mode {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Hoisted => "hoisted",
            Self::Vnni => "vnni",
            Self::Fast => "fast",
        }
    }
}

/// `outputs[token][row]` becomes the dot product of weight row `row` and `inputs[token]`.
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub(crate) struct Product<'a> {
    pub weights: *const u8,
    pub rows: usize,
    pub row_stride: usize,
    pub width: usize,
    pub inputs: &'a [*const u8],
    pub outputs: &'a [*mut f32],
}

#[cfg(target_arch = "x86_64")]
impl Product<'_> {
    /// A kernel that takes several rows at once takes one from each of so many bands. Memory serves streams that lie far
    /// apart much faster than neighbouring rows.
    #[inline(always)]
    pub(super) fn rows_in_a_band(&self, bands: usize) -> usize {
        self.rows.div_ceil(bands)
    }

    /// Past the end, the last row is simply computed again.
    #[inline(always)]
    pub(super) fn row_in_band(&self, bands: usize, band: usize, step: usize) -> usize {
        (band * self.rows_in_a_band(bands) + step).min(self.rows - 1)
    }

    #[inline(always)]
    pub(super) fn start_of(&self, row: usize) -> *const u8 {
        self.weights.wrapping_add(row * self.row_stride)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Kernel {
    pub(super) few: unsafe fn(&Product),
    /// Returns how many of the last tokens it has left to `few`.
    pub(super) many: unsafe fn(&Product) -> usize,
}

impl Kernel {
    /// The same kernel, but rounding any number of tokens as it does a few.
    pub(crate) fn untiled(self) -> Self {
        Self { many: |product| product.inputs.len(), ..self }
    }

    /// # Safety
    /// Every pointer covers the product's shape, in the format and width that the kernel was found for.
    pub(crate) unsafe fn run(self, product: &Product) {
        let tokens = product.inputs.len();
        // SAFETY: the caller vouches for the product.
        let left = if tokens < MANY_TOKENS { tokens } else { unsafe { (self.many)(product) } };
        if left == 0 {
            return;
        }
        let done = tokens - left;
        let rest = Product { inputs: &product.inputs[done..], outputs: &product.outputs[done..], ..*product };
        // SAFETY: it is the same product, with fewer tokens.
        unsafe { (self.few)(&rest) };
    }
}
