//! Starting an unpatched llama.cpp, or ollama, with the library as a plug-in.

mod additions;
mod launch;
mod proof;

pub(crate) use launch::{Launch, is_patched};
pub(crate) use proof::prove;
