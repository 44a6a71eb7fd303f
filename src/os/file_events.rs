//! What the system tells of changes to open files: inotify on Linux, kqueue on macOS, and nothing on Windows.

pub(super) use system::EventQueue;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(super) enum Event {
    Written,
    /// Its times, mode, owner or links.
    AttributesSet,
    WriterClosed,
}

#[cfg(target_os = "linux")]
mod system {
    use std::ffi::CString;
    use std::fs::File;
    use std::io::Read;
    use std::os::fd::{AsRawFd, FromRawFd};

    use crate::os::file_events::Event;
    use crate::os::system::ModelFile;

    /// Events about a file itself have no name after them.
    const EVENT_BYTES: usize = size_of::<libc::inotify_event>();
    const KINDS: [(u32, Event); 4] = [
        (libc::IN_MODIFY, Event::Written),
        (libc::IN_ATTRIB, Event::AttributesSet),
        (libc::IN_CLOSE_WRITE, Event::WriterClosed),
        (libc::IN_Q_OVERFLOW, Event::Written),
    ];

    pub(crate) struct EventQueue(Option<File>);

    impl EventQueue {
        pub(crate) fn new() -> Self {
            // SAFETY: the call has no preconditions.
            let descriptor = unsafe { libc::inotify_init1(libc::IN_NONBLOCK | libc::IN_CLOEXEC) };
            // SAFETY: the descriptor is new, and nothing else owns it.
            Self((descriptor >= 0).then(|| unsafe { File::from_raw_fd(descriptor) }))
        }

        pub(crate) fn watch(&self, file: &ModelFile) -> Option<i32> {
            // The file's own name may be another's by now.
            let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
            let wanted = libc::IN_MODIFY | libc::IN_ATTRIB | libc::IN_CLOSE_WRITE;
            // SAFETY: the descriptor is open, and the path ends with a NUL.
            let key = unsafe { libc::inotify_add_watch(self.0.as_ref()?.as_raw_fd(), path.as_ptr(), wanted) };
            (key >= 0).then_some(key)
        }

        /// An event with no key may be about any file.
        pub(in crate::os) fn drain(&mut self, mut note: impl FnMut(Option<i32>, Event)) {
            let Some(queue) = &mut self.0 else { return };
            let mut buffer = [0; 64 * EVENT_BYTES];
            while let Ok(bytes @ 1..) = queue.read(&mut buffer) {
                for record in buffer[..bytes].chunks_exact(EVENT_BYTES) {
                    // SAFETY: it is a whole event, and any bytes are valid for one.
                    let raised = unsafe { record.as_ptr().cast::<libc::inotify_event>().read_unaligned() };
                    let key = (raised.wd >= 0).then_some(raised.wd);
                    for (_, event) in KINDS.iter().filter(|(bit, _)| raised.mask & bit != 0) {
                        note(key, *event);
                    }
                }
            }
        }
    }
}

#[cfg(target_os = "macos")]
mod system {
    use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
    use std::ptr::{null, null_mut};

    use crate::os::file_events::Event;
    use crate::os::system::ModelFile;

    const KINDS: [(u32, Event); 2] = [(libc::NOTE_WRITE, Event::Written), (libc::NOTE_ATTRIB, Event::AttributesSet)];
    const AT_ONCE: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 0 };

    pub(crate) struct EventQueue(Option<OwnedFd>);

    fn about(descriptor: i32) -> libc::kevent {
        libc::kevent {
            ident: descriptor as usize,
            filter: libc::EVFILT_VNODE,
            flags: libc::EV_ADD | libc::EV_CLEAR,
            fflags: libc::NOTE_WRITE | libc::NOTE_ATTRIB,
            data: 0,
            udata: null_mut(),
        }
    }

    impl EventQueue {
        pub(crate) fn new() -> Self {
            // SAFETY: the call has no preconditions.
            let descriptor = unsafe { libc::kqueue() };
            // SAFETY: the descriptor is new, and nothing else owns it.
            Self((descriptor >= 0).then(|| unsafe { OwnedFd::from_raw_fd(descriptor) }))
        }

        pub(crate) fn watch(&self, file: &ModelFile) -> Option<i32> {
            let change = about(file.as_raw_fd());
            // SAFETY: the queue is open, and is given one change and no room for events.
            let status = unsafe { libc::kevent(self.0.as_ref()?.as_raw_fd(), &change, 1, null_mut(), 0, &AT_ONCE) };
            (status == 0).then_some(file.as_raw_fd())
        }

        pub(in crate::os) fn drain(&mut self, mut note: impl FnMut(Option<i32>, Event)) {
            let Some(queue) = &self.0 else { return };
            let mut raised = about(0);
            // SAFETY: the queue is open, and is given room for one event.
            while unsafe { libc::kevent(queue.as_raw_fd(), null(), 0, &mut raised, 1, &AT_ONCE) } == 1 {
                let kinds = raised.fflags;
                for (_, event) in KINDS.iter().filter(|(bit, _)| kinds & bit != 0) {
                    note(Some(raised.ident as i32), *event);
                }
            }
        }
    }
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
mod system {
    use crate::os::file_events::Event;
    use crate::os::system::ModelFile;

    pub(crate) struct EventQueue;

    impl EventQueue {
        pub(crate) fn new() -> Self {
            Self
        }

        pub(crate) fn watch(&self, _: &ModelFile) -> Option<i32> {
            None
        }

        pub(in crate::os) fn drain(&mut self, _: impl FnMut(Option<i32>, Event)) {}
    }
}
