//! Lets several runs of the command share the cache directory.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};

/// Keeps other runs of the command out of a directory until the result is dropped.
pub(crate) fn lock(directory: &Path) -> Result<File> {
    let failure = || format!("cannot write to {}", directory.display());
    fs::create_dir_all(directory).with_context(failure)?;
    let file = File::create(directory.join(".lock")).with_context(failure)?;
    let first_try = file.try_lock();
    if first_try.is_err() {
        eprintln!("Waiting for another expert-arena to finish with {}", directory.display());
        file.lock()?;
    }
    Ok(file)
}
