//! Route traces: one line of JSON per generated token. See docs/internals/formats.md.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::log::Log;
use crate::error::{Code, Error, Result};

const LINE_START: &str = "{\"layers\":";
const USUAL_STEP_BYTES: usize = 64 << 10;

/// The routes of one pass through the model. Its buffers are kept from step to step.
#[derive(Default)]
pub(crate) struct StepRoutes {
    ids: Vec<i32>,
    layers: Vec<RoutedLayer>,
}

struct RoutedLayer {
    /// In `StepRoutes::ids`.
    ids: Range<usize>,
    top_k: usize,
}

impl StepRoutes {
    pub(crate) fn clear(&mut self) {
        self.ids.clear();
        self.layers.clear();
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.layers.is_empty()
    }

    pub(crate) fn push(&mut self, ids: &[i32], top_k: usize) {
        self.layers.push(RoutedLayer { ids: self.ids.len()..self.ids.len() + ids.len(), top_k });
        self.ids.extend_from_slice(ids);
    }

    fn tokens(&self) -> usize {
        self.layers.iter().map(|layer| layer.ids.len() / layer.top_k).min().unwrap_or(0)
    }

    fn append_line(&self, token: usize, text: &mut String) {
        text.push_str(LINE_START);
        text.push_str(" [");
        for (index, RoutedLayer { ids, top_k }) in self.layers.iter().enumerate() {
            text.push_str(if index == 0 { "[" } else { ", [" });
            let routed = self.ids[ids.start + token * top_k..][..*top_k].iter().filter(|&&id| id >= 0);
            for (rank, id) in routed.enumerate() {
                let _ = write!(text, "{}{id}", if rank == 0 { "" } else { ", " });
            }
            text.push(']');
        }
        text.push_str("]}\n");
    }
}

pub(crate) struct TraceWriter {
    path: PathBuf,
    out: Option<File>,
    /// Lines on their way to the file, and lines whose tokens may yet be rejected.
    ready: String,
    held: String,
    log: Log,
}

impl TraceWriter {
    /// Appends, so that a reload loses nothing, and only to a trace, so that a slip cannot damage another file.
    pub(crate) fn open(path: &Path, log: Log) -> Result<Self> {
        let open = || {
            let mut start = Vec::new();
            if path.is_file() {
                File::open(path)?.take(LINE_START.len() as u64).read_to_end(&mut start)?;
            }
            if !start.is_empty() && start != LINE_START.as_bytes() {
                return Err(io::Error::other("it exists and is not a trace"));
            }
            File::options().append(true).create(true).open(path)
        };
        let file = open()
            .map_err(|error| Error::new(Code::Io, format!("cannot write the trace {}: {error}", path.display())))?;
        Ok(Self {
            path: path.to_owned(),
            out: Some(file),
            ready: String::with_capacity(USUAL_STEP_BYTES),
            held: String::new(),
            log,
        })
    }

    pub(crate) fn write(&mut self, step: &StepRoutes) {
        for token in 0..step.tokens() {
            step.append_line(token, &mut self.ready);
        }
        self.flush();
    }

    /// Keeps a step's lines for `settle`. Returns how many there are.
    pub(crate) fn hold(&mut self, step: &StepRoutes) -> usize {
        for token in 0..step.tokens() {
            step.append_line(token, &mut self.held);
        }
        step.tokens()
    }

    /// Writes the held lines that are to be kept, and forgets them all.
    pub(crate) fn settle(&mut self, keep: impl ExactSizeIterator<Item = bool>) -> Result<()> {
        let lines = self.held.lines().count();
        if keep.len() != lines {
            return Err(Error::invalid(format!("{lines} lines of the trace are held, not {}", keep.len())));
        }
        for (line, is_kept) in self.held.split_inclusive('\n').zip(keep) {
            if is_kept {
                self.ready.push_str(line);
            }
        }
        self.held.clear();
        self.flush();
        Ok(())
    }

    fn flush(&mut self) {
        let outcome = self.out.as_mut().map_or(Ok(()), |out| out.write_all(self.ready.as_bytes()));
        self.ready.clear();
        if let Err(error) = outcome {
            self.log.warn(&format!("the trace {} stops here: {error}", self.path.display()));
            self.out = None;
        }
    }
}
