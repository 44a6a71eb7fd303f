//! The engine as the patched llama.cpp calls it, through `src/host/engine.h`.
//!
//! Its state is global, as llama.cpp's parameters have no room to carry any from the parser to the loader to a graph.

pub(crate) mod draft_time;
pub(crate) mod drafts;
pub(crate) mod marks;
pub(crate) mod ops;
pub(crate) mod pass;
pub(crate) mod process;
pub(crate) mod rpc;
pub(crate) mod stand_ins;
pub(crate) mod step;
pub(crate) mod stopping;
pub(crate) mod target;
pub(crate) mod team;
pub(crate) mod worker;
