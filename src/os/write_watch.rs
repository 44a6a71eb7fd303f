//! Tells a write to a file from `touch`, `chmod` and a rename, which move its times too.
//!
//! A write through a mapping, or from another machine, raises no event. So a modification time that moves counts as a
//! write unless an event shows that it was set on purpose. `touch -m` cannot be told from a write.

use std::io;
use std::time::Duration;

use parking_lot::Mutex;

use super::file::Stamp;
use super::file_events::{Event, EventQueue};
use super::system::ModelFile;

/// The system moves a time just before it raises the event that explains it.
const EVENT_DELAY: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Watched {
    /// The queue's number for it. With none, nothing can explain a time that moves.
    key: Option<i32>,
    modified: [i64; 2],
    writes: u64,
    /// Both since `modified` was noted.
    was_touched: bool,
    had_untold_writer: bool,
    last_event: Option<Event>,
}

impl Watched {
    fn note(&mut self, event: Event) {
        match event {
            Event::Written => self.writes += 1,
            Event::AttributesSet => self.was_touched = true,
            // `touch` opens the file for writing too, but sets its times before it closes it.
            Event::WriterClosed => self.had_untold_writer |= self.last_event != Some(Event::AttributesSet),
        }
        self.last_event = Some(event);
    }

    fn explains_a_new_time(&self) -> bool {
        // Windows shuts writers out while we have the file open.
        cfg!(windows) || (self.was_touched && !self.had_untold_writer)
    }
}

struct State {
    queue: EventQueue,
    files: Vec<Watched>,
}

impl State {
    fn take_events(&mut self) {
        let Self { queue, files } = self;
        queue.drain(|key, event| {
            for file in files.iter_mut().filter(|file| key.is_none() || file.key == key) {
                file.note(event);
            }
        });
    }
}

/// One for all of a model's files, as a user may have only 128 queues.
pub(crate) struct WriteWatch(Mutex<State>);

impl WriteWatch {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(State { queue: EventQueue::new(), files: Vec::new() }))
    }

    /// Returns the number that `stamp` takes.
    pub(crate) fn add(&self, file: &ModelFile) -> io::Result<usize> {
        let mut state = self.0.lock();
        let key = state.queue.watch(file);
        let modified = file.stamp()?.modified();
        state.files.push(Watched { key, modified, ..Watched::default() });
        Ok(state.files.len() - 1)
    }

    /// The file's stamp, whose `writes` is zero until it may have been written to.
    pub(crate) fn stamp(&self, number: usize, file: &ModelFile) -> io::Result<Stamp> {
        // Asking can take a round trip to a server, so in the usual case it is not done under the lock.
        let stamp = file.stamp()?;
        let mut state = self.0.lock();
        state.take_events();
        let watched = &state.files[number];
        if stamp.modified() == watched.modified && !watched.was_touched && !watched.had_untold_writer {
            return Ok(Stamp { writes: watched.writes, ..stamp });
        }
        let mut stamp = file.stamp()?;
        if stamp.modified() != watched.modified && watched.writes == 0 && !watched.explains_a_new_time() {
            std::thread::sleep(EVENT_DELAY);
            state.take_events();
            stamp = file.stamp()?;
        }
        let watched = &mut state.files[number];
        if stamp.modified() != watched.modified && !watched.explains_a_new_time() {
            watched.writes += 1;
        }
        watched.modified = stamp.modified();
        watched.was_touched = false;
        watched.had_untold_writer = false;
        Ok(Stamp { writes: watched.writes, ..stamp })
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::fs::{self, File, FileTimes, Permissions};
    use std::os::unix::fs::{FileExt, PermissionsExt};
    use std::path::Path;
    use std::time::SystemTime;

    use super::*;
    use crate::os::Access;

    fn for_writing(path: &Path) -> File {
        File::options().read(true).write(true).open(path).unwrap()
    }

    fn touch(path: &Path) {
        let then = SystemTime::UNIX_EPOCH + Duration::from_secs(fastrand::u64(..1 << 30));
        for_writing(path).set_times(FileTimes::new().set_accessed(then).set_modified(then)).unwrap();
    }

    fn chmod(path: &Path) {
        fs::set_permissions(path, Permissions::from_mode(0o640)).unwrap();
    }

    fn write_through_a_mapping(path: &Path) {
        // SAFETY: no one else changes the file.
        let mut mapping = unsafe { memmap2::MmapMut::map_mut(&for_writing(path)) }.unwrap();
        mapping[0] = b'n';
    }

    /// Whether each of two files counts as written to, after `change` has been made to the first.
    fn are_written_after(change: impl FnOnce(&Path)) -> [bool; 2] {
        let directory = tempfile::tempdir().unwrap();
        let paths = ["one", "two"].map(|name| directory.path().join(name));
        let watch = WriteWatch::new();
        let files = paths.each_ref().map(|path| {
            fs::write(path, "old").unwrap();
            touch(path);
            let file = ModelFile::open(path, Access::Buffered).unwrap();
            (watch.add(&file).unwrap(), file)
        });
        change(&paths[0]);
        files.map(|(number, file)| watch.stamp(number, &file).unwrap().writes != 0)
    }

    #[test]
    fn a_touch_a_chmod_and_a_move_are_no_writes() {
        let harmless = |path: &Path| {
            touch(path);
            chmod(path);
            touch(path);
            fs::rename(path, path.with_extension("moved")).unwrap();
        };
        assert_eq!(are_written_after(harmless), [false; 2]);
        assert_eq!(are_written_after(|path| drop(for_writing(path))), [false; 2]);
    }

    #[test]
    fn a_write_counts_for_its_own_file_whether_or_not_it_is_told() {
        assert_eq!(are_written_after(|path| for_writing(path).write_all_at(b"n", 0).unwrap()), [true, false]);
        assert_eq!(are_written_after(write_through_a_mapping), [true, false]);
        for cover in [chmod, touch] {
            let covered = |path: &Path| {
                write_through_a_mapping(path);
                cover(path);
            };
            assert_eq!(are_written_after(covered), [true, false]);
        }
    }
}
