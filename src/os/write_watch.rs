//! Tells a write to a file from `touch` and `chmod`, which move its times in the same way.
//!
//! Only Linux tells, and only of `write` calls on this machine: not of a mapping, or another client of a network file system.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use parking_lot::Mutex;

struct Events {
    queue: File,
    writes: u64,
}

/// One for all of a model's files, as a user may have only 128.
pub(crate) struct WriteWatch(Option<Mutex<Events>>);

#[cfg(target_os = "linux")]
fn watch(paths: &[impl AsRef<Path>]) -> Option<File> {
    use std::os::fd::{AsRawFd, FromRawFd};
    use std::os::unix::ffi::OsStrExt;

    // SAFETY: the call has no preconditions.
    let descriptor = unsafe { libc::inotify_init1(libc::IN_NONBLOCK | libc::IN_CLOEXEC) };
    if descriptor < 0 {
        return None;
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    let queue = unsafe { File::from_raw_fd(descriptor) };
    for path in paths {
        let path = std::ffi::CString::new(path.as_ref().as_os_str().as_bytes()).ok()?;
        // SAFETY: the descriptor is open, and the path ends with a NUL. A file that cannot be watched merely goes untold.
        unsafe { libc::inotify_add_watch(queue.as_raw_fd(), path.as_ptr(), libc::IN_MODIFY) };
    }
    Some(queue)
}

#[cfg(not(target_os = "linux"))]
fn watch(_: &[impl AsRef<Path>]) -> Option<File> {
    None
}

impl WriteWatch {
    pub(crate) fn new(paths: &[impl AsRef<Path>]) -> Self {
        Self(watch(paths).map(|queue| Mutex::new(Events { queue, writes: 0 })))
    }

    /// It has moved if any of the files has been written to since the last call.
    pub(crate) fn writes(&self) -> u64 {
        let Some(events) = &self.0 else { return 0 };
        let mut events = events.lock();
        let mut buffer = [0; 1024];
        loop {
            let bytes = events.queue.read(&mut buffer).unwrap_or(0);
            if bytes == 0 {
                return events.writes;
            }
            events.writes += 1;
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::fs::{self, FileTimes};
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn a_write_counts_and_a_touch_a_chmod_and_a_move_do_not() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("model");
        fs::write(&path, "old").unwrap();
        let watch = WriteWatch::new(&[&path]);

        let file = File::options().write(true).open(&path).unwrap();
        file.set_times(FileTimes::new().set_accessed(SystemTime::now()).set_modified(SystemTime::now())).unwrap();
        file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o640)).unwrap();
        let moved = directory.path().join("moved");
        fs::rename(&path, &moved).unwrap();
        assert_eq!(watch.writes(), 0);

        fs::write(&moved, "new").unwrap();
        assert_ne!(watch.writes(), 0);
    }
}
