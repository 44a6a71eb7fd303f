//! Messages for the user, which the host puts in its own log.

use std::sync::Arc;

/// The numbers are part of the C ABI and never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
#[non_exhaustive]
pub enum Level {
    Info = 0,
    Warning = 1,
}

type Sink = dyn Fn(Level, &str) + Send + Sync;

/// The default discards everything.
#[derive(Clone, Default)]
pub struct Log(Option<Arc<Sink>>);

impl Log {
    pub fn new(sink: impl Fn(Level, &str) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(sink)))
    }

    pub(crate) fn info(&self, message: &str) {
        self.0.iter().for_each(|sink| sink(Level::Info, message));
    }

    pub(crate) fn warn(&self, message: &str) {
        self.0.iter().for_each(|sink| sink(Level::Warning, message));
    }
}

#[cfg(test)]
impl Log {
    /// A log, and the warnings that it has had.
    pub(crate) fn recording() -> (Self, Arc<parking_lot::Mutex<String>>) {
        let heard = Arc::new(parking_lot::Mutex::new(String::new()));
        let sink = heard.clone();
        (
            Self::new(move |level, message| sink.lock().push_str(if level == Level::Warning { message } else { "" })),
            heard,
        )
    }
}
