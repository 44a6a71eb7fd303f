//! Lets several runs of the command, and other programs, share a cache.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};

/// `holder` says who has it, and for what.
fn take(path: &Path, holder: &str) -> Result<File> {
    let directory = path.parent().unwrap_or(path);
    let failure = || format!("cannot write to {}", directory.display());
    fs::create_dir_all(directory).with_context(failure)?;
    let file = File::options().create(true).write(true).truncate(false).open(path).with_context(failure)?;
    let first_try = file.try_lock();
    if first_try.is_err() {
        eprintln!("Waiting for {holder}");
        file.lock()?;
    }
    Ok(file)
}

/// Keeps other runs of the command out of a directory until the result is dropped.
pub(crate) fn lock(directory: &Path) -> Result<File> {
    take(&directory.join(".lock"), &format!("another expert-arena to finish with {}", directory.display()))
}

/// Holds a lock file that other programs also take for `subject`, until the result is dropped.
pub(crate) fn lock_shared_file(path: &Path, subject: &str) -> Result<File> {
    take(path, &format!("another program to finish with {subject}"))
}
