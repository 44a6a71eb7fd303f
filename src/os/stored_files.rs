//! Changing a folder that other processes share, on a disk that may be frozen.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, io};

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
