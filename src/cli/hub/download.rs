//! Brings files from the hub into the shared cache.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};

use super::client::{RemoteFile, Repository};
use super::ledger;
use super::store::Store;
use crate::lock::{lock, lock_shared_file};
use crate::progress::Progress;
use crate::report::{MIB, size};

fn length(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}

/// The name is ours alone, so that no other program's unfinished download is resumed or removed.
fn partial_of(blob: &Path) -> PathBuf {
    blob.with_added_extension(ledger::PARTIAL_EXTENSION)
}

fn complete(repository: &Repository, file: &RemoteFile, path: &Path) -> Result<()> {
    let mut partial = File::options().create(true).append(true).open(path)?;
    let verb = if length(path) == 0 { "Downloading" } else { "Resuming" };
    let mut progress = Progress::new(&format!("{verb} {} ({})", file.path, size(file.size)), file.size);
    progress.reach(length(path));
    let mut rest = repository.read(file, length(path)..file.size);
    let mut buffer = vec![0; MIB as usize];
    loop {
        let count = rest.read(&mut buffer)?;
        if count == 0 {
            return Ok(partial.sync_all()?);
        }
        partial.write_all(&buffer[..count])?;
        progress.advance(count as u64);
    }
}

fn is_intact(file: &RemoteFile, path: &Path) -> Result<bool> {
    let Some(expected) = file.sha256() else { return Ok(length(path) == file.size) };
    let progress = Progress::new("Checking it", file.size);
    let mut hash = Sha256::new();
    io::copy(&mut progress.reading(File::open(path)?), &mut hash)?;
    Ok(hex::encode(hash.finalize()) == expected)
}

/// Returns whether the blob is ours, and not that of a program that has been quicker.
fn fetch_blob(repository: &Repository, file: &RemoteFile, blob: &Path) -> Result<bool> {
    let partial = partial_of(blob);
    ledger::add_partial(&partial)?;
    complete(repository, file, &partial)?;
    if !is_intact(file, &partial)? {
        fs::remove_file(&partial)?;
        bail!("it arrived damaged, and was removed: run the same command again");
    }
    if blob.is_file() {
        fs::remove_file(&partial)?;
        return Ok(false);
    }
    fs::rename(partial, blob)?;
    ledger::add(blob)?;
    Ok(true)
}

fn check_room(store: &Store, files: &[&RemoteFile]) -> Result<()> {
    let mut needed = 0;
    for file in files {
        let blob = store.blob(file.blob_name());
        needed += file.size.saturating_sub(length(&blob).max(length(&partial_of(&blob))));
    }
    let free = fs4::available_space(&store.folder)?;
    ensure!(
        needed <= free,
        "the download needs {}, and the disk of {} has {} free: make room, or set HF_HOME to a folder on another disk",
        size(needed),
        store.folder.display(),
        size(free)
    );
    Ok(())
}

/// Returns the folder that `paths` are then in.
pub(super) fn download(repository: &Repository, paths: &[String]) -> Result<PathBuf> {
    let store = Store::of(&repository.name)?;
    let _lock = lock(&store.folder)?;
    let snapshot = store.snapshot(&repository.commit);
    let missing = paths.iter().filter(|path| !snapshot.join(path).is_file());
    let missing: Vec<&RemoteFile> = missing.map(|path| repository.file(path)).collect::<Result<_>>()?;
    check_room(&store, &missing)?;
    fs::create_dir_all(store.blob(""))?;
    for file in missing {
        let _blob_lock = lock_shared_file(&store.lock_of(file.blob_name()), &file.path)?;
        if snapshot.join(&file.path).is_file() {
            continue;
        }
        let blob = store.blob(file.blob_name());
        let mut is_ours = false;
        if !blob.is_file() {
            is_ours = fetch_blob(repository, file, &blob).with_context(|| format!("cannot download {}", file.path))?;
        }
        store.publish(&blob, &repository.commit, &file.path)?;
        if is_ours {
            ledger::add(&snapshot.join(&file.path))?;
        }
    }
    Ok(snapshot)
}
