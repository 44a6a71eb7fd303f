//! Which zeros each kind of tensor can rightly have, for telling a sparse file from an unfinished one.

use std::path::PathBuf;

use super::model::Gguf;
use super::tensor::Tensor;
use crate::source::{self, USUAL_ZERO_BYTES, Weights};

/// It follows a complaint about a hole, and comes before the flag that overrides that.
pub const IF_REALLY_ZERO: &str = ". If those weights really are zero, add";
/// A vocabulary is padded with unused tokens, whose rows may be zero: at most one in this many.
const PADDING_SHARE: u64 = 16;
const TOKEN_TABLES: [&str; 3] = ["token_embd.weight", "output.weight", "per_layer_token_embd.weight"];

fn weights_of(tensor: &Tensor) -> Weights {
    let row_bytes = tensor.dimension(0) / tensor.kind.block_values() * tensor.kind.block_bytes();
    let padding = if TOKEN_TABLES.contains(&tensor.name.as_str()) { tensor.bytes / PADDING_SHARE } else { 0 };
    let most_zero_bytes = USUAL_ZERO_BYTES.max(padding);
    Weights {
        name: tensor.name.clone(),
        part: tensor.as_part(),
        matrices: tensor.experts(),
        row_bytes,
        most_zero_bytes,
    }
}

impl Gguf {
    /// What is wrong, if a file has its full length but part of a tensor was never written.
    pub fn find_hole(&self) -> Option<String> {
        self.find_hole_in_files_named(&self.paths)
    }

    pub(crate) fn find_hole_in_files_named(&self, names: &[PathBuf]) -> Option<String> {
        // Any part of a bias can be zero.
        let checked = self.tensors.iter().filter(|tensor| tensor.bytes > 0 && !tensor.name.ends_with(".bias"));
        self.paths.iter().zip(names).enumerate().find_map(|(file, (path, name))| {
            let weights: Vec<Weights> = checked.clone().filter(|tensor| tensor.file == file).map(weights_of).collect();
            source::find_hole(path, name, &weights)
        })
    }
}
