//! Starting an unpatched llama.cpp, or ollama, with the library as a plug-in.

mod additions;
mod launch;
mod program;
mod proof;

pub(crate) use launch::{Launch, help_of, is_asked_for, is_patched};
pub(crate) use program::Program;
pub(crate) use proof::{gpu_shares_ram, prove};
