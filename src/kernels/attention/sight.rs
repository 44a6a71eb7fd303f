//! Which positions a token can see.

use std::arch::x86_64::_mm256_cvtss_f32;
use std::ops::Range;

use super::problem::{Attention, HIDDEN};
use crate::kernels::isa::splat_half;

/// Positions that are compared at a time.
const STRETCH: usize = 32;

pub(super) struct Sight {
    /// From the first visible position to the last.
    pub span: Range<usize>,
    pub has_gaps: bool,
    /// Whether the mask adds anything to a score in the span.
    pub has_biases: bool,
}

impl Sight {
    /// # Safety
    /// The mask covers this token and the attention's positions.
    #[inline(always)]
    pub(super) unsafe fn of(attention: &Attention, token: usize) -> Self {
        // SAFETY: the caller vouches for it.
        let mask = unsafe { mask_of(attention, token) };
        let skipped = STRETCH * mask.as_chunks().0.iter().take_while(|stretch| is_hidden(stretch)).count();
        let Some(first) = mask[skipped..].iter().position(|&bias| bias != HIDDEN) else {
            return Self { span: 0..0, has_gaps: false, has_biases: false };
        };
        let first = skipped + first;
        let dropped = STRETCH * mask.as_rchunks().1.iter().rev().take_while(|stretch| is_hidden(stretch)).count();
        let last = mask[..mask.len() - dropped].iter().rposition(|&bias| bias != HIDDEN).unwrap_or(first);

        let seen = &mask[first..=last];
        let has_biases = seen.iter().fold(0, |bits, bias| bits | bias) != 0;
        let start = attention.positions.start;
        Self { span: start + first..start + last + 1, has_gaps: has_biases && seen.contains(&HIDDEN), has_biases }
    }
}

#[inline(always)]
fn is_hidden(stretch: &[u16; STRETCH]) -> bool {
    stretch.iter().fold(0, |bits, bias| bits | (bias ^ HIDDEN)) == 0
}

#[inline(always)]
unsafe fn mask_of<'a>(attention: &Attention<'a>, token: usize) -> &'a [u16] {
    let row = attention.mask.row(token, 0).cast::<u16>();
    // SAFETY: the caller vouches for the mask.
    unsafe { std::slice::from_raw_parts(row.add(attention.positions.start), attention.positions.len()) }
}

/// Adds the mask to scores from `first` on.
///
/// # Safety
/// The CPU has F16C, and the mask covers those positions.
#[inline(always)]
pub(super) unsafe fn add_biases(attention: &Attention, token: usize, first: usize, scores: &mut [f32]) {
    let row = attention.mask.row(token, 0);
    for (position, score) in (first..).zip(scores) {
        // SAFETY: the caller vouches for it.
        *score += unsafe { _mm256_cvtss_f32(splat_half(row.add(2 * position))) };
    }
}

/// A token's visible positions alone. Sequences that share cells, and a batch, leave gaps between those.
pub(super) struct WithoutGaps {
    pub cells: Vec<i32>,
    pub mask: Vec<u16>,
}

impl WithoutGaps {
    /// # Safety
    /// As for `Sight::of`.
    pub(super) unsafe fn of(attention: &Attention, token: usize) -> Self {
        let mut kept = Self { cells: Vec::new(), mask: Vec::new() };
        // SAFETY: the caller vouches for it.
        let mask = unsafe { mask_of(attention, token) };
        for (position, &bias) in attention.positions.clone().zip(mask) {
            if bias != HIDDEN
                && let Some(cell) = attention.cell(position)
            {
                kept.cells.push(cell as i32);
                kept.mask.push(bias);
            }
        }
        kept
    }
}
