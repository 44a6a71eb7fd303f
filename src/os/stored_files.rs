//! What the SSD tier and the store of prompts both need, to keep a shared folder within a cap.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, io};

use super::file::SECTOR;

/// A file system's unit of allocation.
#[derive(Clone, Copy)]
pub(crate) struct Grain {
    pub bytes: u64,
}

impl Grain {
    pub(crate) fn of(directory: &Path) -> Self {
        Self { bytes: fs4::allocation_granularity(directory).unwrap_or(0).max(SECTOR as u64) }
    }

    /// What a file counts for: whole blocks, and one more for the file system's record of it.
    pub(crate) fn charge(self, file_bytes: u64) -> u64 {
        file_bytes.next_multiple_of(self.bytes) + self.bytes
    }
}

/// Whether the file was there. It is no error if another process has been quicker.
pub(crate) fn remove_if_there(path: &Path) -> io::Result<bool> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// On Linux, a thread that writes to a frozen file system cannot be killed, and so keeps its whole process from exiting.
/// Nothing tells whether one is frozen, so a child process makes the first write, and is the one that sticks.
pub(crate) fn wait_until_thawed(folder: &Path) {
    if cfg!(target_os = "linux") {
        let mut touch = Command::new("touch");
        touch.args(["-c", "--"]).arg(folder).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let _ = touch.status();
    }
}
