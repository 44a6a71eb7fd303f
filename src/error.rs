//! The library's one error type, with the numbers that the C ABI reports.

use std::any::Any;
use std::fmt::Display;

/// What kind of thing went wrong. The numbers are part of the C ABI and never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
#[non_exhaustive]
pub enum Code {
    InvalidArgument = 1,
    Limit = 2,
    BudgetTooSmall = 3,
    OutOfMemory = 4,
    Io = 5,
    SourceChanged = 6,
    Stalled = 7,
    Stale = 8,
    Busy = 9,
    Panic = 10,
    AbiMismatch = 11,
    Device = 12,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    code: Code,
    message: String,
}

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

    /// Names where a request failed, in the form that users and tests look for.
    pub(crate) fn at(self, stage: &str, block: u32, expert: u32, slot: Option<u32>) -> Self {
        let slot = slot.map_or("none".to_owned(), |slot| slot.to_string());
        Self::new(
            self.code,
            format!("stage {stage}, layer {block}, expert {expert}, slot {slot}, cause: {}", self.message),
        )
    }

    pub fn code(&self) -> Code {
        self.code
    }
}
