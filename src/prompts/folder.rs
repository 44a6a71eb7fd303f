//! The store's own folder, which one user's processes and models may share. Only names that it gives are touched.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::entry::SUFFIX;
use crate::os::{self, Grain, remove_if_there};

const ROOT: &str = "expert-arena-prompts-v1";
const LOCK: &str = "lock";
const INCOMING: &str = "incoming";
/// Every request lists the folder.
pub(super) const MAX_ENTRIES: usize = 1024;
/// Enough for the folder's list of that many names.
const LISTING_BYTES: u64 = 192 << 10;

pub(super) struct StoredFile {
    pub path: PathBuf,
    /// Its model's identity, in hex.
    pub model: String,
    /// What it counts for against the cap.
    pub charge: u64,
    pub used: SystemTime,
}

/// The first half of `MODEL-KEY.prompt`.
fn model_in(path: &Path) -> Option<&str> {
    let is_digest = |text: &str| text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let (model, key) = path.file_name()?.to_str()?.strip_suffix(SUFFIX)?.split_once('-')?;
    (is_digest(model) && is_digest(key)).then_some(model)
}

/// Puts an entry last in line for eviction. Where that fails, only the order suffers.
pub(super) fn mark_used(path: &Path) {
    let _ = File::options().write(true).open(path).and_then(|file| file.set_modified(SystemTime::now()));
}

#[derive(Clone)]
pub(super) struct Folder {
    pub root: PathBuf,
    grain: Grain,
}

impl Folder {
    pub(super) fn within(directory: &Path) -> Self {
        Self { root: directory.join(ROOT), grain: Grain::of(directory) }
    }

    pub(super) fn charge(&self, bytes: u64) -> u64 {
        self.grain.charge(bytes)
    }

    /// What the folder counts for, with these files in it.
    pub(super) fn total(&self, files: &[StoredFile]) -> u64 {
        self.charge(LISTING_BYTES) + files.iter().map(|file| file.charge).sum::<u64>()
    }

    /// Where an entry is written, under the lock, before it gets its name.
    pub(super) fn incoming(&self) -> PathBuf {
        self.root.join(INCOMING)
    }

    /// The least recently used first. Links are not followed, and a folder that is not there has none.
    pub(super) fn files(&self) -> io::Result<Vec<StoredFile>> {
        let items = match fs::read_dir(&self.root) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            items => items?,
        };
        let describe = |item: fs::DirEntry| {
            let path = item.path();
            let model = model_in(&path)?.to_owned();
            let file = item.metadata().ok().filter(fs::Metadata::is_file)?;
            Some(StoredFile { path, model, charge: self.charge(file.len()), used: file.modified().ok()? })
        };
        let mut files: Vec<_> = items.flatten().filter_map(describe).collect();
        files.sort_by_key(|file| file.used);
        Ok(files)
    }

    fn lock_file(&self) -> io::Result<File> {
        os::private_file().create(true).truncate(false).open(self.root.join(LOCK))
    }

    /// The folder grows only under this lock, which the OS lets go of if its holder dies.
    pub(super) fn lock(&self) -> io::Result<File> {
        let file = self.lock_file()?;
        file.lock()?;
        Ok(file)
    }

    /// Removes what a killed writer has left, which holds a prompt too.
    pub(super) fn remove_leftover(&self) -> io::Result<()> {
        if !self.incoming().exists() {
            return Ok(());
        }
        let lock = self.lock_file()?;
        if lock.try_lock().is_ok() {
            remove_if_there(&self.incoming())?;
        }
        Ok(())
    }

    /// Removes `files` from the first on, until there is room for one of `charge`, if any. Returns how many went.
    pub(super) fn evict(&self, files: &[StoredFile], charge: Option<u64>, cap: u64) -> io::Result<usize> {
        let mut total = self.total(files) + charge.unwrap_or(0);
        let mut count = files.len() + usize::from(charge.is_some());
        let mut evicted = 0;
        for file in files {
            if total <= cap && count <= MAX_ENTRIES {
                break;
            }
            remove_if_there(&file.path)?;
            total -= file.charge;
            count -= 1;
            evicted += 1;
        }
        Ok(evicted)
    }
}
