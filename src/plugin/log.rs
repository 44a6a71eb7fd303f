//! The plug-in's messages. A host has no log that a back end can reach in every version, so they go to stderr.

use std::io::Write;

use crate::telemetry::{Level, Log};

fn write(kind: &str, message: &str) {
    let _ = std::io::stderr().write_all(format!("{kind}expert cache: {message}\n").as_bytes());
}

pub(super) fn info(message: &str) {
    write("", message);
}

pub(super) fn warn(message: &str) {
    write("warning: ", message);
}

/// Ollama passes a line that has "error:" on to its client.
pub(super) fn error(error: &anyhow::Error) {
    write("error: ", &format!("{error:#}"));
}

pub(super) fn for_library() -> Log {
    Log::new(|level, message| if level == Level::Warning { warn(message) } else { info(message) })
}
