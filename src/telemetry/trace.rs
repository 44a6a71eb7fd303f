//! Route traces: one line of JSON per generated token. See docs/formats.md.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::Log;
use crate::error::{Code, Error, Result};

const LINE_START: &[u8] = b"{\"layers\":";

/// The routes of one pass through the model. Its buffers are kept from step to step.
#[derive(Default)]
pub struct StepRoutes {
    ids: Vec<i32>,
    /// For each layer routed: its ids, and how many there are per token.
    layers: Vec<(Range<usize>, usize)>,
}

impl StepRoutes {
    pub fn clear(&mut self) {
        self.ids.clear();
        self.layers.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.layers.is_empty()
    }

    pub fn push(&mut self, ids: &[i32], top_k: usize) {
        self.layers.push((self.ids.len()..self.ids.len() + ids.len(), top_k));
        self.ids.extend_from_slice(ids);
    }

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let tokens = self.layers.iter().map(|(ids, top_k)| ids.len() / top_k).min().unwrap_or(0);
        for token in 0..tokens {
            out.write_all(LINE_START)?;
            out.write_all(b" [")?;
            for (index, (ids, top_k)) in self.layers.iter().enumerate() {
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

pub struct TraceWriter {
    path: PathBuf,
    out: Option<BufWriter<File>>,
    log: Log,
}

impl TraceWriter {
    /// Appends, so that a reload loses nothing, and only to a trace, so that a slip cannot damage another file.
    pub fn open(path: &Path, log: Log) -> Result<Self> {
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

    pub fn write(&mut self, step: &StepRoutes) {
        if let Some(Err(error)) = self.out.as_mut().map(|out| step.write(out)) {
            self.log.warn(&format!("the trace {} stops here: {error}", self.path.display()));
            self.out = None;
        }
    }
}
