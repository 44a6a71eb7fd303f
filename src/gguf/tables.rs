//! Lookup tables. A token needs only a few of their rows, so a large one is left in its file.

use crate::MIB;

/// A smaller table costs less to keep than its page faults do. On Windows, a mapping would serialise the reads of experts.
const LARGE_BYTES: u64 = if cfg!(windows) { 4096 * MIB } else { 128 * MIB };

/// Without an output matrix of its own, a model multiplies by all of its token embeddings.
pub fn is_read_by_row(name: &str, has_output: bool) -> bool {
    name == "per_layer_token_embd.weight" || (has_output && name == "token_embd.weight")
}

pub fn stays_on_disk(bytes: u64) -> bool {
    bytes >= LARGE_BYTES
}
