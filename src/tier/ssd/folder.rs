//! The cache's own folder, which any number of processes and models may share.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::os::remove_if_there;
use crate::store::{CappedFolder, Readers, is_hex, items_in};

const ROOT: &str = "expert-arena-v1";
const LEDGER: &str = "ledger";
pub(super) const LABEL: &str = "source.json";
pub(super) const ENTRY_SUFFIX: &str = ".expert";
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct StoredEntry {
    pub path: PathBuf,
    pub charge: u64,
    pub written: SystemTime,
}

/// One source's entries.
pub(super) struct ModelDirectory {
    pub path: PathBuf,
    /// Oldest first.
    pub entries: Vec<StoredEntry>,
    overhead: u64,
}

impl ModelDirectory {
    pub(super) fn charge(&self) -> u64 {
        self.overhead + self.entries.iter().map(|entry| entry.charge).sum::<u64>()
    }

    /// A server holds a shared lock on its label.
    pub(super) fn is_in_use(&self) -> bool {
        File::open(self.path.join(LABEL)).is_ok_and(|label| matches!(label.try_lock(), Err(TryLockError::WouldBlock)))
    }

    /// For one that has no entries left. It stays if it holds anything of the user's. Returns whether it has gone.
    pub(super) fn remove_if_unused(&self) -> bool {
        if self.is_in_use() {
            return false;
        }
        let removed = remove_if_there(&self.path.join(LABEL)).and_then(|_| fs::remove_dir(&self.path));
        removed.is_ok()
    }
}

/// `BLOCK-EXPERT-TAG.expert`
pub(super) struct EntryName {
    pub block: u32,
    pub expert: u32,
    pub tag: u32,
}

pub(super) fn parse_name(path: &Path) -> Option<EntryName> {
    let (block, rest) = path.file_name()?.to_str()?.strip_suffix(ENTRY_SUFFIX)?.split_once('-')?;
    let (expert, tag) = rest.split_once('-').filter(|(_, tag)| is_hex(tag, 8))?;
    Some(EntryName {
        block: block.parse().ok()?,
        expert: expert.parse().ok()?,
        tag: u32::from_str_radix(tag, 16).ok()?,
    })
}

pub(super) struct Folder(CappedFolder);

impl Deref for Folder {
    type Target = CappedFolder;

    fn deref(&self) -> &CappedFolder {
        &self.0
    }
}

impl Folder {
    pub(super) fn within(directory: &Path) -> Self {
        Self(CappedFolder::new(directory.join(ROOT), LEDGER, Readers::Anyone))
    }

    /// For the folder itself, and for a model's directory before its first entry.
    pub(super) fn overhead(&self) -> u64 {
        4 * self.grain()
    }

    pub(super) fn total(&self, directories: &[ModelDirectory]) -> u64 {
        self.overhead() + directories.iter().map(ModelDirectory::charge).sum::<u64>()
    }

    pub(super) fn directories(&self) -> io::Result<Vec<ModelDirectory>> {
        let mut directories = Vec::new();
        for (path, folder) in self.items()? {
            if !folder.is_dir() || !path.file_name().and_then(|name| name.to_str()).is_some_and(|name| is_hex(name, 32))
            {
                continue;
            }
            let mut entries = Vec::new();
            for (path, file) in
                items_in(&path)?.into_iter().filter(|(path, file)| file.is_file() && parse_name(path).is_some())
            {
                entries.push(StoredEntry { path, charge: self.charge(file.len()), written: file.modified()? });
            }
            entries.sort_by_key(|entry| entry.written);
            directories.push(ModelDirectory {
                path,
                entries,
                overhead: self.overhead().max(folder.len() + 2 * self.grain()),
            });
        }
        Ok(directories)
    }

    /// Every change to the folder is made under it.
    pub(super) fn lock(&self) -> io::Result<Ledger> {
        let mut file = self.lock_within(LOCK_PATIENCE)?;
        let mut record = [0; 8];
        let used = file.read_exact(&mut record).ok().map(|()| u64::from_le_bytes(record));
        Ok(Ledger { file, used })
    }
}

/// The folder's lock, and its running total. The total goes up before a write and down after a removal, so a crash can
/// only leave it too high.
pub(super) struct Ledger {
    file: File,
    /// `None` until someone has counted.
    pub used: Option<u64>,
}

impl Ledger {
    pub(super) fn set(&mut self, used: u64) -> io::Result<()> {
        self.used = Some(used);
        self.file.rewind()?;
        self.file.write_all(&used.to_le_bytes())
    }

    pub(super) fn used(&self) -> u64 {
        self.used.unwrap_or(u64::MAX)
    }

    pub(super) fn remove(&mut self, path: &Path, charge: u64) -> io::Result<()> {
        let was_there = remove_if_there(path)?;
        if was_there { self.set(self.used().saturating_sub(charge)) } else { Ok(()) }
    }
}
