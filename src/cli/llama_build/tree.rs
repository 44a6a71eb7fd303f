//! Keeps a working copy of a source tree. Files that are already right are left alone, so rebuilds stay incremental.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use walkdir::{DirEntry, WalkDir};

/// Files that replace or join a tree's own, by relative path.
pub(crate) type Overlay = BTreeMap<PathBuf, Vec<u8>>;

/// A checkout can hold history, builds and models, none of which is source.
fn is_source(entry: &DirEntry) -> bool {
    if entry.depth() == 0 {
        return true;
    }
    let name = entry.file_name().to_string_lossy();
    let is_build = entry.file_type().is_dir() && entry.path().join("CMakeCache.txt").exists();
    let is_clutter = [".git", ".venv", "__pycache__", "node_modules"].contains(&&*name);
    let is_models = name.ends_with(".gguf") || (entry.depth() == 1 && name == "models");
    !(is_build || is_clutter || is_models)
}

pub(crate) fn source_files(root: &Path) -> Result<BTreeSet<PathBuf>> {
    let mut files = BTreeSet::new();
    for entry in WalkDir::new(root).into_iter().filter_entry(is_source) {
        let path = entry?.into_path();
        if path.is_file() {
            files.insert(path.strip_prefix(root)?.to_owned());
        }
    }
    Ok(files)
}

pub(crate) fn write_if_changed(path: &Path, bytes: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|present| present == bytes) {
        return Ok(());
    }
    let failure = || format!("cannot write {}", path.display());
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder).with_context(failure)?;
    }
    fs::write(path, bytes).with_context(failure)
}

/// Makes `copy`, which is ours, equal to `upstream` with `overlay` on top.
pub(crate) fn mirror(upstream: &Path, overlay: &Overlay, copy: &Path) -> Result<()> {
    let files = source_files(upstream)?;
    for path in files.iter().filter(|&path| !overlay.contains_key(path)) {
        write_if_changed(&copy.join(path), &fs::read(upstream.join(path))?)?;
    }
    for (path, bytes) in overlay {
        write_if_changed(&copy.join(path), bytes)?;
    }
    for stale in source_files(copy)?.difference(&files).filter(|&path| !overlay.contains_key(path)) {
        fs::remove_file(copy.join(stale))?;
    }
    Ok(())
}
