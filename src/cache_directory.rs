//! Where the project keeps what it can make again.

use std::path::PathBuf;

/// `EXPERT_ARENA_CACHE`, or a folder in the user's cache directory.
pub fn cache_directory() -> Option<PathBuf> {
    match std::env::var_os("EXPERT_ARENA_CACHE") {
        Some(chosen) if !chosen.is_empty() => Some(crate::typed::path(chosen.as_ref())),
        _ => Some(dirs::cache_dir()?.join("expert-arena")),
    }
}
