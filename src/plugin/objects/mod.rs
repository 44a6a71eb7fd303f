//! The structs that ggml expects of a back end, as arrays of words in the host's layout, and their callbacks.

mod backend;
mod boundary;
mod buffer;
mod cpu_registry;
mod device;
mod ops;

pub(super) use backend::start_with;
pub(super) use device::registry;
