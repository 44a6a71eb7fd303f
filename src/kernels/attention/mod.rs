//! Attention with the bits of llama.cpp's x86 flash attention. See docs/internals/kernels.md.
//!
//! The host has two orders of rounding, and so have we: `by_position` for a few tokens and for quantised caches, and
//! `by_tile` for many. Each also depends on how many floats the host's registers hold. `in_strands` is the `fast`
//! order, which is our own.

#[cfg(target_arch = "x86_64")]
mod block_scores;
#[cfg(target_arch = "x86_64")]
mod by_position;
#[cfg(target_arch = "x86_64")]
mod by_tile;
#[cfg(target_arch = "x86_64")]
mod cache_rows;
#[cfg(target_arch = "x86_64")]
mod exponential;
#[cfg(target_arch = "x86_64")]
mod host_exp;
#[cfg(target_arch = "x86_64")]
mod in_strands;
#[cfg(target_arch = "x86_64")]
mod lanes;
#[cfg(target_arch = "x86_64")]
mod panel;
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
mod problem;
#[cfg(target_arch = "x86_64")]
mod sight;
#[cfg(target_arch = "x86_64")]
mod x86;

pub(crate) use problem::{Attention, CacheFormat, CacheRows, Order, STRANDS, Strided, TILE};

use crate::error::{Error, Result};
use problem::{AttentionKernel, MAX_HEAD_WIDTH};

/// Heads are a multiple of this wide. The host finishes other widths in scalar code.
const WIDTH_GRAIN: usize = 64;

/// For a host whose registers hold `lanes` floats.
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(crate) fn find(lanes: u32, order: Order, key_width: usize, value_width: usize) -> Result<AttentionKernel> {
    let suits = |width: usize| (1..=MAX_HEAD_WIDTH).contains(&width) && width.is_multiple_of(WIDTH_GRAIN);
    if !suits(key_width) || !suits(value_width) {
        return Err(Error::invalid(format!("heads must be a multiple of {WIDTH_GRAIN} wide, up to {MAX_HEAD_WIDTH}")));
    }
    #[cfg(target_arch = "x86_64")]
    let found = x86::find(lanes, order);
    #[cfg(not(target_arch = "x86_64"))]
    let found = Err("this CPU has no kernels");
    found.map_err(Error::invalid)
}
