//! The directories that servers have been given for stored prompts and SSD tiers, so that `expert-arena disk` can show them.

use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::cache_directory::{cache_directory, make_own_folder};

/// In the cache directory.
pub const PLACES_FOLDER: &str = "places";

/// It only serves a report, so a failure is passed over.
pub(crate) fn note(directory: &Path) -> Option<()> {
    let text = serde_json::to_vec(&std::path::absolute(directory).ok()?).ok()?;
    let folder = cache_directory()?.join(PLACES_FOLDER);
    make_own_folder(&folder).ok()?;
    fs::write(folder.join(hex::encode(&Sha256::digest(&text)[..8])).with_extension("json"), text).ok()
}

/// Some may have gone since.
pub fn noted_places() -> Vec<PathBuf> {
    let entries = cache_directory().and_then(|cache| fs::read_dir(cache.join(PLACES_FOLDER)).ok());
    let read = |entry: fs::DirEntry| serde_json::from_slice(&fs::read(entry.path()).ok()?).ok();
    let mut places: Vec<PathBuf> = entries.into_iter().flatten().flatten().filter_map(read).collect();
    places.sort();
    places
}
