//! Reading and writing GGUF headers.
//!
//! ggml's own parser cannot serve here: planning comes before a host is built, and before the data has arrived.

pub mod expert_major;
pub mod experts;
pub mod header;
mod holes;
mod model;
mod parser;
pub mod tables;
pub mod tensor;
pub mod value;

pub use holes::IF_REALLY_ZERO;
pub use model::Gguf;
pub use parser::ends_within_header;
pub(crate) use parser::has_unknown_type;
