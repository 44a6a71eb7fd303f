//! The C ABI. `include/expert_arena.h` is its documentation, and tests/abi/header.rs checks the two against each other.
//!
//! Every function here trusts its caller for one thing only: a pointer that is not null and is aligned points to what
//! the header says it does.

#[macro_use]
mod types;

mod arena;
mod attention;
mod boundary;
mod device;
mod engine;
mod handles;
mod host_device;
mod kernels;
mod library;
mod model;
mod one_pass;
mod plugin;
mod pointers;
mod prompts;
mod session;
mod typed;

pub use library::ABI_VERSION;
