//! Where the project keeps what it can make again.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::telemetry::Log;

/// `EXPERT_ARENA_CACHE`, or a folder in the user's cache directory.
pub fn cache_directory() -> Option<PathBuf> {
    match std::env::var_os("EXPERT_ARENA_CACHE") {
        Some(chosen) if !chosen.is_empty() => Some(crate::typed::path(chosen.as_ref())),
        _ => Some(dirs::cache_dir()?.join("expert-arena")),
    }
}

/// It lies in each folder that we have made there. The user may have pointed `EXPERT_ARENA_CACHE` at a place whose
/// `sources` or `python` is their own, and `clean` must never remove that.
pub const OWN_FOLDER_MARK: &str = ".made-by-expert-arena";

/// Makes and marks a folder, unless it is there already.
pub fn make_own_folder(folder: &Path) -> io::Result<()> {
    if let Some(parent) = folder.parent() {
        fs::create_dir_all(parent)?;
    }
    match fs::create_dir(folder) {
        Ok(()) => fs::write(folder.join(OWN_FOLDER_MARK), ""),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(error),
    }
}

/// Where warm profiles are kept by default. If it cannot be made, the first profile to be saved says so.
pub(crate) fn profile_directory(log: &Log) -> Option<PathBuf> {
    let Some(cache) = cache_directory() else {
        log.warn("no warm profile is kept: there is no cache directory; set EXPERT_ARENA_CACHE");
        return None;
    };
    let directory = cache.join("profiles");
    let _ = make_own_folder(&directory);
    Some(directory)
}
