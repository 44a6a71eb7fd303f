//! Route traces: one line of JSON per generated token. See docs/formats.md.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::log::Log;
use crate::error::{Code, Error, Result};

const LINE_START: &[u8] = b"{\"layers\":";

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

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let tokens = self.layers.iter().map(|layer| layer.ids.len() / layer.top_k).min().unwrap_or(0);
        for token in 0..tokens {
            out.write_all(LINE_START)?;
            out.write_all(b" [")?;
            for (index, RoutedLayer { ids, top_k }) in self.layers.iter().enumerate() {
                out.write_all(if index == 0 { b"[" } else { b", [" })?;
                let routed = self.ids[ids.start + token * top_k..][..*top_k].iter().filter(|&&id| id >= 0);
                for (rank, id) in routed.enumerate() {
                    write!(out, "{}{id}", if rank == 0 { "" } else { ", " })?;
                }
                out.write_all(b"]")?;
            }
            out.write_all(b"]}\n")?;
        }
        out.flush()
    }
}

pub(crate) struct TraceWriter {
    path: PathBuf,
    out: Option<BufWriter<File>>,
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
            if !start.is_empty() && start != LINE_START {
                return Err(io::Error::other("it exists and is not a trace"));
            }
            File::options().append(true).create(true).open(path)
        };
        let file = open()
            .map_err(|error| Error::new(Code::Io, format!("cannot write the trace {}: {error}", path.display())))?;
        Ok(Self { path: path.to_owned(), out: Some(BufWriter::new(file)), log })
    }

    pub(crate) fn write(&mut self, step: &StepRoutes) {
        let Some(out) = &mut self.out else { return };
        if let Err(error) = step.write(out) {
            self.log.warn(&format!("the trace {} stops here: {error}", self.path.display()));
            self.out = None;
        }
    }
}
