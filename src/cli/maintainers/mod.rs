//! The commands that maintainers run. `--help` does not list them.

mod pack;
pub mod refresh_patches;
pub mod seal;
#[cfg(test)]
mod seal_tests;
pub mod write_source;
