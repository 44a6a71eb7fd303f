//! ggml's side of a back end, in whichever version. Its functions are found, and its tables measured.

mod api;
mod cpu;
mod host;
mod layout;
mod types;

pub(super) use api::{ByValue, Word};
pub(super) use cpu::{Cpu, MAX_NODES};
pub(super) use host::Host;
pub use layout::SUPPORTED_HOSTS;
