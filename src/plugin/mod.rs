//! The library as a ggml back end, in a llama.cpp that has not been patched. See docs/plugin.md.

#[allow(unsafe_code)]
mod compute;
#[allow(unsafe_code)]
mod entry;
mod flags;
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
mod settings;

pub use flags::{flags_in_environment, take_flags};
pub use ggml::supported_hosts;
pub use handshake::{Instructions, VARIABLE, Verdict};
pub(crate) use load::cached_model;
pub use settings::Settings;
