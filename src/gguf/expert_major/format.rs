//! The names and sizes that the reader and the writer share.

use crate::gguf::tensor::Tensor;

pub const PREFIX: &str = "siliangem.";
pub const GRAIN: u64 = 512;
/// In the order that they are packed.
pub(super) const PARTS: [&str; 4] = ["gate_up", "gate", "up", "down"];

pub(super) fn key(name: &str) -> String {
    format!("{PREFIX}{name}")
}

pub(super) fn part_name(block: u64, part: &str) -> String {
    format!("blk.{block}.ffn_{part}_exps.weight")
}

pub(super) fn packed_name(block: u64) -> String {
    format!("blk.{block}.ffn_exps_packed.weight")
}

pub(crate) fn is_packed_name(name: &str) -> bool {
    name.contains("ffn_exps_packed")
}

/// A stride is a multiple of this: of `GRAIN`, and of each part's block, since CUDA's kernels count it in blocks.
pub(super) fn grain_of<'a>(parts: impl IntoIterator<Item = &'a Tensor>) -> u64 {
    let mut grain = GRAIN;
    for part in parts {
        let step = grain;
        while !grain.is_multiple_of(part.kind.block_bytes()) {
            grain += step;
        }
    }
    grain
}
