//! From the files that a host has open, and the tensors that it has left to us, to a model that the arena can cache.

mod cached_model;
mod files;
mod routers;

pub(crate) use cached_model::{CachedModel, Claims, Stated, print_report};
pub(crate) use files::{OpenModel, is_experts};
