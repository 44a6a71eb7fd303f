//! What another machine offers, for dividing a model's layers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What answers at an address.
#[derive(Debug, Deserialize, Serialize)]
pub enum Remote {
    Worker(Description),
    /// A plain `ggml-rpc-server`, which is sent all of its layers, and holds them.
    Plain {
        free_bytes_by_device: Vec<u64>,
    },
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Description {
    /// The file that it was given.
    pub model: String,
    /// The size of each tensor of experts in the shards that it has, by name.
    pub experts: BTreeMap<String, u64>,
    pub available_bytes: u64,
    /// For experts, if its user has set one.
    pub budget_bytes: Option<u64>,
    pub disk_bytes_per_second: f64,
    pub threads: u32,
}
