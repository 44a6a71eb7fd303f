//! Starting an unpatched llama.cpp, or ollama, with the library as a plug-in.

mod additions;
mod launch;
mod proof;

pub(crate) use launch::{Launch, help_of, is_patched};
pub(crate) use proof::{gpu_shares_ram, prove};
