//! A folder that any number of processes keep within one cap. An entry is written as `incoming`, under the lock, and then
//! gets its name. Only names that its owner gives are ever touched.

use std::fs::{self, File, Metadata, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::error::{Code, Error};
use crate::os::{self, SECTOR};

const INCOMING: &str = "incoming";
const LOCK_POLL: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub(crate) enum Readers {
    Anyone,
    OwnerAlone,
}

#[derive(Clone)]
pub(crate) struct CappedFolder {
    pub root: PathBuf,
    lock_name: &'static str,
    readers: Readers,
    /// The file system's unit of allocation.
    grain: OnceLock<u64>,
}

pub(crate) fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Links are not followed, what vanishes meanwhile is left out, and a folder that is not there has nothing.
pub(crate) fn items_in(folder: &Path) -> io::Result<Vec<(PathBuf, Metadata)>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        items => Ok(items?.flatten().filter_map(|item| Some((item.path(), item.metadata().ok()?))).collect()),
    }
}

impl CappedFolder {
    /// It does not touch the disk, which may have hung.
    pub(crate) fn new(root: PathBuf, lock_name: &'static str, readers: Readers) -> Self {
        Self { root, lock_name, readers, grain: OnceLock::new() }
    }

    /// The one that the user has named.
    pub(crate) fn directory(&self) -> &Path {
        self.root.parent().unwrap_or(&self.root)
    }

    pub(crate) fn items(&self) -> io::Result<Vec<(PathBuf, Metadata)>> {
        self.grain.get_or_init(|| fs4::allocation_granularity(self.directory()).unwrap_or(0));
        items_in(&self.root)
    }

    /// Until the folder has been listed, this is the usual size of a block.
    pub(crate) fn grain(&self) -> u64 {
        self.grain.get().copied().unwrap_or(0).max(SECTOR as u64)
    }

    /// What a file counts for: whole blocks, and one more for the file system's record of it.
    pub(crate) fn charge(&self, file_bytes: u64) -> u64 {
        file_bytes.next_multiple_of(self.grain()) + self.grain()
    }

    pub(crate) fn incoming(&self) -> PathBuf {
        self.root.join(INCOMING)
    }

    /// Under the lock, this is what a writer that failed or was killed has left.
    pub(crate) fn discard_incoming(&self) -> io::Result<()> {
        os::remove_if_there(&self.incoming()).map(drop)
    }

    pub(crate) fn publish(&self, path: &Path) -> io::Result<()> {
        fs::rename(self.incoming(), path)
    }

    /// The folder grows only under this lock, which the OS lets go of if its holder dies.
    pub(crate) fn lock_within(&self, patience: Duration) -> io::Result<File> {
        let mut options = match self.readers {
            Readers::Anyone => File::options(),
            Readers::OwnerAlone => os::private_file(),
        };
        let file = options.read(true).write(true).create(true).truncate(false).open(self.root.join(self.lock_name))?;
        let started = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) if started.elapsed() < patience => std::thread::sleep(LOCK_POLL),
                Err(TryLockError::WouldBlock) => {
                    return Err(io::Error::other("cannot lock it: a server is still writing there"));
                }
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    }

    pub(crate) fn failed(&self) -> impl Fn(io::Error) -> Error {
        |error| Error::new(Code::Io, format!("{}: {error}", self.root.display()))
    }
}
