//! The structs that ggml expects of a back end, as arrays of words in the host's layout, and their callbacks.

mod backend;
mod boundary;
mod buffer;
mod device;
mod host_threads;
mod ops;

pub(super) use backend::start_with;
pub(super) use device::registry;
