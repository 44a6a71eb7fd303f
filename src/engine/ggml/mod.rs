//! The process's ggml, of whichever version. Nothing is linked: the host says where its functions are.

mod api;
mod conversions;
mod library;
mod scratch;
mod tensor;

pub(crate) use api::{Lookup, Object, api, function};
pub(crate) use library::{CpuTraits, Ggml, Quantise};
pub(crate) use scratch::Scratch;
pub(crate) use tensor::Tensor;
