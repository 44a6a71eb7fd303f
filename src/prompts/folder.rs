//! The store's own folder, which one user's processes and models may share. Only names that it gives are touched.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant, SystemTime};

use super::entry::{SUFFIX, Version};
use crate::os::{self, Grain, SECTOR, remove_if_there};

const ROOT: &str = "expert-arena-prompts-v1";
const LOCK: &str = "lock";
const INCOMING: &str = "incoming";
/// Every request lists the folder.
pub(super) const MAX_ENTRIES: usize = 1024;
/// Enough for the folder's list of that many names.
const LISTING_BYTES: u64 = 192 << 10;
const LOCK_POLL: Duration = Duration::from_millis(5);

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
    let is_hex = |text: &str, digits| text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit());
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
pub(super) struct Folder {
    pub root: PathBuf,
    grain: OnceLock<Grain>,
}

impl Folder {
    /// It does not touch the disk, which may have hung.
    pub(super) fn within(directory: &Path) -> Self {
        Self { root: directory.join(ROOT), grain: OnceLock::new() }
    }

    pub(super) fn directory(&self) -> &Path {
        self.root.parent().unwrap_or(&self.root)
    }

    /// Until the folder has been listed, this goes by the usual size of a block.
    pub(super) fn charge(&self, bytes: u64) -> u64 {
        self.grain.get().unwrap_or(&Grain { bytes: SECTOR as u64 }).charge(bytes)
    }

    /// What the folder counts for, with these files in it.
    pub(super) fn total(&self, files: &[StoredFile]) -> u64 {
        self.charge(LISTING_BYTES) + files.iter().map(|file| file.charge).sum::<u64>()
    }

    /// Where an entry is written, under the lock, before it gets its name.
    pub(super) fn incoming(&self) -> PathBuf {
        self.root.join(INCOMING)
    }

    /// Those of version 1, and then the least recently used first. Links are not followed, and a folder that is not there has none.
    pub(super) fn files(&self) -> io::Result<Vec<StoredFile>> {
        let items = match fs::read_dir(&self.root) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            items => items?,
        };
        self.grain.get_or_init(|| Grain::of(&self.root));
        let describe = |item: fs::DirEntry| {
            let path = item.path();
            let (model, conversation) = names_in(&path)?;
            let file = item.metadata().ok().filter(fs::Metadata::is_file)?;
            Some(StoredFile { path, model, conversation, charge: self.charge(file.len()), used: file.modified().ok()? })
        };
        let mut files: Vec<_> = items.flatten().filter_map(describe).collect();
        files.sort_by_key(|file| (file.version(), file.used));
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

    pub(super) fn lock_within(&self, patience: Duration) -> io::Result<File> {
        let file = self.lock_file()?;
        let started = Instant::now();
        loop {
            match file.try_lock() {
                Err(fs::TryLockError::WouldBlock) if started.elapsed() < patience => std::thread::sleep(LOCK_POLL),
                Err(fs::TryLockError::WouldBlock) => {
                    return Err(io::Error::new(io::ErrorKind::TimedOut, "a server is still writing a prompt there"));
                }
                outcome => return outcome.map(|()| file).map_err(io::Error::from),
            }
        }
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
}
