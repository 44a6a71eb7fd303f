//! The folder that holds builds, models and records.

use std::path::PathBuf;

use anyhow::{Context, Result};

/// Makes it if need be, and returns its absolute path.
pub(crate) fn create() -> Result<PathBuf> {
    let directory =
        expert_arena::internal::cache_directory().context("there is no cache directory: set EXPERT_ARENA_CACHE")?;
    std::fs::create_dir_all(&directory).with_context(|| format!("cannot create {}", directory.display()))?;
    Ok(std::path::absolute(directory)?)
}

/// One of its folders, which `clean` may remove if this call, or an earlier one, has made it.
pub(crate) fn own_folder(name: &str) -> Result<PathBuf> {
    let folder = create()?.join(name);
    expert_arena::internal::make_own_folder(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    Ok(folder)
}

pub(crate) fn converted_models() -> Result<PathBuf> {
    Ok(create()?.join("models"))
}
