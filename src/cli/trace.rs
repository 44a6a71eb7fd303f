//! Reads the routes that `--expert-cache-trace` records. See docs/internals/formats.md.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use expert_arena::internal::Trace;
use serde::Deserialize;

use crate::report::MIB;

const MAX_LINE_BYTES: u64 = MIB;

#[derive(Deserialize)]
struct Line {
    layers: Vec<Vec<u32>>,
    version: Option<u32>,
}

fn add_line(trace: &mut Trace, bytes: &[u8]) -> Result<()> {
    ensure!(bytes.len() as u64 <= MAX_LINE_BYTES, "it is longer than {MAX_LINE_BYTES} bytes");
    let text = str::from_utf8(bytes).map_err(|_| anyhow!("it is not UTF-8; save the file as UTF-8"))?;
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.is_empty() {
        return Ok(());
    }
    let line: Line = serde_json::from_str(text).map_err(|error| {
        let cause = error.to_string().replace(" at line 1 column", " at column");
        anyhow!("{cause}; expected {{\"layers\": [[expert, ...], ...]}}")
    })?;
    ensure!(line.version.unwrap_or(1) == 1, "it is of a newer version than this program reads");
    Ok(trace.push(&line.layers)?)
}

pub(crate) fn read(path: &Path) -> Result<Trace> {
    let mut file = BufReader::new(File::open(path).with_context(|| format!("cannot open {}", path.display()))?);
    let mut trace = Trace::default();
    for number in 1_u64.. {
        let mut bytes = Vec::new();
        let read = (&mut file).take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut bytes);
        read.with_context(|| format!("cannot read {}", path.display()))?;
        if bytes.is_empty() {
            break;
        }
        add_line(&mut trace, &bytes).with_context(|| format!("{}, line {number}", path.display()))?;
    }
    ensure!(trace.tokens() > 0, "{} has no tokens: record some with --expert-cache-trace", path.display());
    Ok(trace)
}
