//! The ops, which each of ggml's threads calls once for a node.

use std::ffi::c_int;

use super::outcome::value;
use crate::engine::ggml::Tensor;
use crate::patched::ops::{self, GgmlThread, Upcoming};

const FAILED: c_int = -1;

fn count<T: Into<usize>>(call: impl FnOnce() -> anyhow::Result<T>) -> c_int {
    value(|| Ok(Some(call()?.into() as c_int))).unwrap_or(FAILED)
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_compute(caller: &GgmlThread, node: &Tensor) -> c_int {
    // SAFETY: ggml calls each of these for the node whose turn has come.
    count(|| unsafe { ops::compute(caller, node) })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_fuse(caller: &GgmlThread, upcoming: &Upcoming) -> c_int {
    // SAFETY: as above.
    count(|| unsafe { ops::fuse(caller, upcoming) })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_attend(caller: &GgmlThread, node: &Tensor, is_tiled: bool) -> c_int {
    // SAFETY: as above.
    count(|| unsafe { ops::attend(caller, node, is_tiled) })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_attend_to_stretch(
    caller: &GgmlThread,
    node: &Tensor,
    first_position: usize,
    end_position: usize,
    parts: *mut f32,
    floats_per_head: usize,
) -> c_int {
    // SAFETY: as above, and the parts are ggml's own for this thread.
    count(|| unsafe { ops::attend_to_stretch(caller, node, first_position..end_position, parts, floats_per_head) })
}
