//! This process as a worker: an RPC server whose graphs take their experts from its own copy of the model.

mod graph;
pub(crate) mod station;
pub(crate) mod visit;
