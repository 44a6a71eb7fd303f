//! Reading and writing GGUF headers.
//!
//! The host's own parser cannot serve here: planning comes before a host is built, and before the data has arrived.
//! tests/llama/test_same_rules.py holds the two equal.

pub(crate) mod expert_major;
pub(crate) mod experts;
pub(crate) mod header;
mod model;
mod parser;
pub(crate) mod tensor;
pub(crate) mod value;

pub(crate) use model::Gguf;
