//! The host's ggml, of whichever version. Nothing is linked: its functions are found, and its tables measured.

mod api;
mod cpu;
mod host;
mod layout;
mod tensor;

pub(super) use api::{ByValue, Object, Word};
pub(super) use cpu::{Cpu, MAX_NODES, Thread};
pub(super) use host::{Host, Quantise, Scratch};
pub use layout::supported_hosts;
pub(super) use tensor::Tensor;
