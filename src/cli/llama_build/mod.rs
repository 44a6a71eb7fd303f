//! Making the host: llama.cpp, fetched, patched and built.

pub(crate) mod cmake;
pub(crate) mod extras;
mod gpu;
pub(crate) mod install;
pub(crate) mod library;
pub(crate) mod pin;
pub(crate) mod series;
pub(crate) mod sources;
pub(crate) mod tree;
