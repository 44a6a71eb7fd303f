//! The store's own folder, which one user's processes and models may share.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::entry::{SUFFIX, Version};
use crate::store::{CappedFolder, Readers, is_hex};

const ROOT: &str = "expert-arena-prompts-v1";
const LOCK: &str = "lock";
/// Every request lists the folder.
pub(super) const MAX_ENTRIES: usize = 1024;
/// Enough for the folder's list of that many names.
const LISTING_BYTES: u64 = 192 << 10;

pub(super) struct StoredFile {
    pub path: PathBuf,
    /// Its model's identity, in hex.
    pub model: String,
    /// In hex. Version 1 has none.
    pub conversation: Option<String>,
    /// What it counts for against the cap.
    pub charge: u64,
    pub used: SystemTime,
}

impl StoredFile {
    pub(super) fn version(&self) -> Version {
        if self.conversation.is_some() { Version::Two } else { Version::One }
    }

    pub(super) fn age(&self) -> Duration {
        self.used.elapsed().unwrap_or_default()
    }
}

/// The model and the conversation in `MODEL-CONVERSATION-KEY.prompt`, or in version 1's `MODEL-KEY.prompt`.
fn names_in(path: &Path) -> Option<(String, Option<String>)> {
    let parts: Vec<&str> = path.file_name()?.to_str()?.strip_suffix(SUFFIX)?.split('-').collect();
    let (model, conversation, key) = match parts[..] {
        [model, key] => (model, None, key),
        [model, conversation, key] if is_hex(conversation, 16) => (model, Some(conversation.to_owned()), key),
        _ => return None,
    };
    (is_hex(model, 32) && is_hex(key, 32)).then(|| (model.to_owned(), conversation))
}

/// Puts an entry last in line for eviction. Where that fails, only the order suffers.
pub(super) fn mark_used(path: &Path) {
    let _ = File::options().write(true).open(path).and_then(|file| file.set_modified(SystemTime::now()));
}

#[derive(Clone)]
pub(super) struct Folder(CappedFolder);

impl Deref for Folder {
    type Target = CappedFolder;

    fn deref(&self) -> &CappedFolder {
        &self.0
    }
}

impl Folder {
    pub(super) fn within(directory: &Path) -> Self {
        Self(CappedFolder::new(directory.join(ROOT), LOCK, Readers::OwnerAlone))
    }

    /// What the folder counts for, with these files in it.
    pub(super) fn total(&self, files: &[StoredFile]) -> u64 {
        self.charge(LISTING_BYTES) + files.iter().map(|file| file.charge).sum::<u64>()
    }

    /// Those of version 1, and then the least recently used first.
    pub(super) fn files(&self) -> io::Result<Vec<StoredFile>> {
        let describe = |(path, file): (PathBuf, Metadata)| {
            let (model, conversation) = names_in(&path).filter(|_| file.is_file())?;
            Some(StoredFile { path, model, conversation, charge: self.charge(file.len()), used: file.modified().ok()? })
        };
        let mut files: Vec<_> = self.items()?.into_iter().filter_map(describe).collect();
        files.sort_by_key(|file| (file.version(), file.used));
        Ok(files)
    }

    /// For the writer's thread, which no one waits for without a deadline.
    pub(super) fn lock(&self) -> io::Result<File> {
        self.lock_within(Duration::MAX)
    }

    /// Removes what a killed writer has left, which holds a prompt too.
    pub(super) fn remove_leftover(&self) -> io::Result<()> {
        if !self.incoming().exists() {
            return Ok(());
        }
        let _lock = self.lock_within(Duration::ZERO)?;
        self.discard_incoming()
    }
}
