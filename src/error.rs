//! The library's one error type, with the numbers that the C ABI reports.

use std::any::Any;
use std::fmt::Display;

/// What kind of thing went wrong. The numbers are part of the C ABI and never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
#[non_exhaustive]
pub enum Code {
    /// An argument is null, out of range or inconsistent.
    InvalidArgument = 1,
    /// Something is larger than a stated limit.
    Limit = 2,
    /// The message names the smallest budget that works.
    BudgetTooSmall = 3,
    /// Memory, or a thread, cannot be had.
    OutOfMemory = 4,
    /// A file cannot be opened, read or written.
    Io = 5,
    /// A model's file no longer holds what it held at start.
    SourceChanged = 6,
    /// A read or a slot did not come within the stall timeout.
    Stalled = 7,
    /// A lease has ended, or a handle has been freed.
    Stale = 8,
    /// Another thread is using a handle that takes one call at a time.
    Busy = 9,
    /// A bug in the library.
    Panic = 10,
    /// The library is older than the header.
    AbiMismatch = 11,
    /// A device failed.
    Device = 12,
}

/// A failure, whose message names the cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    code: Code,
    message: String,
}

/// What every call that can fail returns.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidArgument, message)
    }

    pub(crate) fn from_panic(payload: &(dyn Any + Send)) -> Self {
        let text =
            payload.downcast_ref::<&str>().copied().or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        Self::new(Code::Panic, format!("internal error: {}", text.unwrap_or("panic")))
    }

    pub(crate) fn within(self, context: impl Display) -> Self {
        Self::new(self.code, format!("{context}: {}", self.message))
    }

    pub(crate) fn after_panic() -> Self {
        Self::new(Code::Panic, "the cache has stopped after an internal error; restart it")
    }

    /// Names where a request failed, in the form that users and tests look for.
    pub(crate) fn at(self, stage: &str, block: u32, expert: u32, slot: Option<u32>) -> Self {
        let slot = slot.map_or("none".to_owned(), |slot| slot.to_string());
        Self::new(
            self.code,
            format!("stage {stage}, layer {block}, expert {expert}, slot {slot}, cause: {}", self.message),
        )
    }

    /// What kind of failure it is.
    pub fn code(&self) -> Code {
        self.code
    }
}
