//! The commands that maintainers run. `--help` does not list them.

mod facts;
mod pack;
pub(crate) mod refresh_patches;
pub(crate) mod seal;
#[cfg(test)]
mod seal_tests;
pub(crate) mod write_source;
