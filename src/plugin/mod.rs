//! The library as a ggml back end, in a llama.cpp that has not been patched. See docs/internals/plugin.md.

#[allow(unsafe_code)]
mod compute;
#[allow(unsafe_code)]
mod devices;
#[allow(unsafe_code)]
mod entry;
#[allow(unsafe_code)]
mod ggml;
mod handshake;
mod load;
mod log;
mod monitor;
#[allow(unsafe_code)]
mod objects;
mod ollama;
#[allow(unsafe_code)]
mod self_test;

pub use ggml::SUPPORTED_HOSTS;
pub use handshake::{Instructions, VARIABLE, Verdict};
pub(crate) use load::cached_model;
