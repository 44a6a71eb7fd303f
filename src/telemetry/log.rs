//! Messages for the user, which the host puts in its own log.

use std::sync::Arc;

use parking_lot::RwLock;

/// How much a message matters. The numbers are part of the C ABI and never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
#[non_exhaustive]
pub enum Level {
    /// Says what was chosen or done.
    Info = 0,
    /// Says what the user may want to mend.
    Warning = 1,
}

type Sink = dyn Fn(Level, &str) + Send + Sync;

/// Where messages go. The default discards everything.
#[derive(Clone, Default)]
pub struct Log(Option<Arc<Sink>>);

impl Log {
    /// `sink` is called from any thread.
    pub fn new(sink: impl Fn(Level, &str) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(sink)))
    }

    pub(crate) fn info(&self, message: &str) {
        self.send(Level::Info, message);
    }

    pub(crate) fn warn(&self, message: &str) {
        self.send(Level::Warning, message);
    }

    fn send(&self, level: Level, message: &str) {
        if let Some(sink) = &self.0 {
            sink(level, message);
        }
    }
}

/// Lends a host's log until it is dropped. A thread that is stuck in I/O can outlive every handle, and must not call a
/// sink that the host has freed by then.
pub(crate) struct LogScope(Arc<RwLock<Log>>);

impl LogScope {
    pub(crate) fn new(log: Log) -> Self {
        Self(Arc::new(RwLock::new(log)))
    }

    pub(crate) fn lend(&self) -> Log {
        let target = self.0.clone();
        Log::new(move |level, message| target.read().send(level, message))
    }
}

impl Drop for LogScope {
    /// Waits for any call that is under way.
    fn drop(&mut self) {
        *self.0.write() = Log::default();
    }
}

#[cfg(test)]
impl Log {
    /// A log, and the warnings that it has had.
    pub(crate) fn recording() -> (Self, Arc<parking_lot::Mutex<String>>) {
        let heard = Arc::new(parking_lot::Mutex::new(String::new()));
        let sink = heard.clone();
        let log = Self::new(move |level, message| {
            if level == Level::Warning {
                sink.lock().push_str(message);
            }
        });
        (log, heard)
    }
}
