//! The parts of a graph that are ours: the engine's expert op, and the host's own nodes between two of those.

mod by_host;
mod context;
mod threads;

pub(super) use context::Context;
