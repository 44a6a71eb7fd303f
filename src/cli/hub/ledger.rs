//! The model files that we downloaded or converted, so that `clean` removes nobody else's. See docs/formats.md.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::lock::lock;

const VERSION: u32 = 1;
const FOLDER: &str = "downloads";

#[derive(Serialize, Deserialize)]
struct Ledger {
    version: u32,
    files: BTreeSet<PathBuf>,
}

fn path() -> Result<PathBuf> {
    Ok(crate::cache_dir::create()?.join(FOLDER).join("files.json"))
}

/// Some may have gone since.
pub(crate) fn files() -> Result<BTreeSet<PathBuf>> {
    let path = path()?;
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(BTreeSet::new()),
        read => read?,
    };
    let ledger: Ledger = serde_json::from_slice(&bytes).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(ledger.version == VERSION, "{} is from a newer release", path.display());
    Ok(ledger.files)
}

fn change(edit: impl FnOnce(&mut BTreeSet<PathBuf>)) -> Result<()> {
    let path = path()?;
    let _lock = lock(&path.with_file_name(""))?;
    let mut files = files()?;
    edit(&mut files);
    let staged = path.with_added_extension("new");
    fs::write(&staged, serde_json::to_vec_pretty(&Ledger { version: VERSION, files })?)?;
    Ok(fs::rename(staged, path)?)
}

pub(super) fn add(new_files: &[PathBuf]) -> Result<()> {
    change(|files| files.extend(new_files.iter().cloned()))
}

/// Another program may download the same files later, and they are then not ours.
pub(crate) fn drop_missing() -> Result<()> {
    change(|files| files.retain(|file| file.symlink_metadata().is_ok()))
}
