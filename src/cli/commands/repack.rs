//! `expert-arena repack`

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::gguf::Gguf;
use crate::gguf::expert_major::{self, GRAIN, PREFIX};
use crate::gguf::header::{ALIGNMENT, Header, Tensor, Value};
use crate::report::{Output, Progress, size};

/// What `--undo` needs to give back the very same file: each packed part's position, and the alignment, or 0 for none.
const POSITIONS: &str = "expert_arena.repack.v1.positions";
const OLD_ALIGNMENT: &str = "expert_arena.repack.v1.alignment";
const CHUNK_BYTES: usize = 4 << 20;

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Write a model in the expert-major layout, where one read fetches a whole expert, or back in the standard one
#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file, or any of its shards; it is only read
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The one file to write, which must not exist
    #[arg(value_name = "OUT")]
    out: PathBuf,
    /// Restore standard tensors
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    output: Output,
}

/// A run of the output: bytes from an input file, then zeros.
struct Run {
    file: usize,
    offset: u64,
    bytes: u64,
    zeros: u64,
}

fn expert_of(tensor: &Tensor, expert: u64) -> Run {
    let bytes = tensor.bytes / tensor.shape[2];
    Run { file: tensor.file, offset: tensor.offset + expert * tensor.stride.unwrap_or(bytes), bytes, zeros: 0 }
}

#[derive(Default)]
struct Layout {
    header: Header,
    runs: Vec<Run>,
}

impl Layout {
    /// Pads the last run, so that `length` bytes become a multiple of `grain`.
    fn pad(&mut self, length: u64, grain: u64) {
        self.runs.last_mut().into_iter().for_each(|run| run.zeros += length.next_multiple_of(grain) - length);
    }

    fn add_standard(&mut self, tensor: &Tensor) -> Result<()> {
        match tensor.stride {
            Some(_) => self.runs.extend((0..tensor.shape[2]).map(|expert| expert_of(tensor, expert))),
            None => self.runs.push(Run { file: tensor.file, offset: tensor.offset, bytes: tensor.bytes, zeros: 0 }),
        }
        self.pad(tensor.bytes, self.header.alignment()?);
        self.header.tensors.push(tensor.clone());
        Ok(())
    }

    fn with_keys_of(model: &Gguf) -> Self {
        let is_kept =
            |name: &str| ![PREFIX, "split.", POSITIONS, OLD_ALIGNMENT].iter().any(|dropped| name.starts_with(dropped));
        let keys = model.header.keys.iter().filter(|(name, _)| is_kept(name)).cloned().collect();
        Self { header: Header { keys, tensors: Vec::new() }, runs: Vec::new() }
    }

    fn packed(model: &Gguf) -> Result<Self> {
        ensure!(
            !expert_major::is_packed(&model.header),
            "it is expert-major already; --undo restores standard tensors"
        );
        let mut layout = Self::with_keys_of(model);
        layout.header.set(ALIGNMENT, Value::of_u32(GRAIN as u32));
        let layers = expert_major::pack(&mut layout.header, &model.tensors)?;
        let positions: Vec<u32> =
            layers.iter().flat_map(|layer| &layer.parts).map(|&position| position as u32).collect();
        layout.header.set(POSITIONS, Value::of_u32s(&positions));
        layout.header.set(OLD_ALIGNMENT, Value::of_u32(model.header.integer(ALIGNMENT).unwrap_or(0) as u32));
        for (_, tensor) in (0..).zip(&model.tensors).filter(|(position, _)| !positions.contains(position)) {
            layout.add_standard(tensor)?;
        }
        for layer in layers {
            for expert in 0..layer.tensor.bytes / layer.stride {
                let runs: Vec<Run> =
                    layer.parts.iter().map(|&position| expert_of(&model.tensors[position], expert)).collect();
                let used = runs.iter().map(|run| run.bytes).sum();
                layout.runs.extend(runs);
                layout.pad(used, layer.stride);
            }
            layout.header.tensors.push(layer.tensor);
        }
        Ok(layout)
    }

    fn standard(model: &Gguf) -> Result<Self> {
        ensure!(expert_major::is_packed(&model.header), "it is not expert-major, so there is nothing to undo");
        let mut layout = Self::with_keys_of(model);
        match model.header.integer(OLD_ALIGNMENT) {
            Some(0) => layout.header.keys.retain(|(name, _)| name != ALIGNMENT),
            Some(alignment) => layout.header.set(ALIGNMENT, Value::of_u32(alignment as u32)),
            None => {}
        }
        let (parts, mut tensors): (Vec<_>, Vec<_>) = model.tensors.iter().partition(|tensor| tensor.stride.is_some());
        // The Siliang engine's own converter records no positions, so its experts go last.
        let positions = model.header.get(POSITIONS).and_then(Value::integers).unwrap_or_default();
        let mut parts: Vec<_> = positions.into_iter().chain(std::iter::repeat(u64::MAX)).zip(parts).collect();
        parts.sort_by_key(|(position, _)| *position);
        parts.into_iter().for_each(|(position, part)| tensors.insert(tensors.len().min(position as usize), part));
        tensors.into_iter().try_for_each(|tensor| layout.add_standard(tensor))?;
        Ok(layout)
    }
}

/// Passes bytes on, and keeps their checksum.
struct Tally<W> {
    to: W,
    checksum: crc32fast::Hasher,
    progress: Progress,
}

impl<W: Write> Tally<W> {
    fn new(to: W, what: &str, bytes: u64) -> Self {
        Self { to, checksum: crc32fast::Hasher::new(), progress: Progress::new(what, bytes) }
    }

    fn take_from(&mut self, from: impl Read, bytes: u64) -> io::Result<()> {
        let mut from = BufReader::with_capacity(CHUNK_BYTES.min(bytes as usize), from.take(bytes));
        if io::copy(&mut from, self)? == bytes { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}

impl<W: Write> Write for Tally<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if INTERRUPTED.load(Ordering::Relaxed) {
            return Err(io::Error::other("interrupted"));
        }
        self.to.write_all(bytes)?;
        self.checksum.update(bytes);
        self.progress.advance(bytes.len() as u64);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.to.flush()
    }
}

/// Returns the size. The file gets its name only once it has been read back from the disk.
fn write(model: &Gguf, layout: &Layout, out: &Path) -> Result<u64> {
    let header = layout.header.to_bytes()?;
    let total = header.len() as u64 + layout.runs.iter().map(|run| run.bytes + run.zeros).sum::<u64>();
    let folder = std::path::absolute(out)?.with_file_name("");
    let free = fs4::available_space(&folder)?;
    ensure!(total <= free, "it needs {}, and {} has {} free", size(total), folder.display(), size(free));
    let inputs = model.paths.iter().map(File::open).collect::<io::Result<Vec<_>>>()?;
    let times = || inputs.iter().map(|input| input.metadata()?.modified()).collect::<io::Result<Vec<_>>>();
    let (before, create) = (times()?, |path: &Path| File::create_new(path));
    let partial = tempfile::Builder::new().prefix("repack-").suffix(".partial").make_in(&folder, create)?;

    let mut writer = Tally::new(BufWriter::with_capacity(CHUNK_BYTES, partial.as_file()), "Writing", total);
    writer.write_all(&header)?;
    for run in &layout.runs {
        (&inputs[run.file]).seek(io::SeekFrom::Start(run.offset))?;
        writer
            .take_from(&inputs[run.file], run.bytes)
            .with_context(|| format!("while copying from {}", model.paths[run.file].display()))?;
        writer.take_from(io::repeat(0), run.zeros)?;
    }
    writer.flush()?;
    let written = writer.checksum.clone().finalize();
    drop(writer);
    partial.as_file().sync_all()?;
    ensure!(times()? == before, "the input changed while it was read");

    expert_arena::drop_from_page_cache(partial.path())?;
    let mut reader = Tally::new(io::sink(), "Verifying", total);
    reader.take_from(File::open(partial.path())?, total)?;
    ensure!(reader.checksum.finalize() == written, "what was read back differs from what was written");
    let described = |model: &Gguf| {
        let tensors = model.tensors.iter().map(|tensor| (tensor.name.clone(), tensor.shape.clone(), tensor.kind));
        tensors.collect::<std::collections::BTreeSet<_>>()
    };
    ensure!(
        described(&Gguf::read_whole(partial.path())?) == described(model),
        "the new header does not describe the same tensors"
    );
    partial.persist_noclobber(out)?;
    Ok(total)
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(args.out.symlink_metadata().is_err(), "{} exists: choose another name, or remove it", args.out.display());
    let model = Gguf::read_whole(&args.input)?;
    let layout = if args.undo { Layout::standard(&model) } else { Layout::packed(&model) };
    let layout = layout.with_context(|| format!("cannot repack {}", args.input.display()))?;
    ctrlc::set_handler(|| INTERRUPTED.store(true, Ordering::Relaxed))?;
    let bytes = write(&model, &layout, &args.out).with_context(|| format!("{} was not written", args.out.display()))?;
    let kind = if args.undo { "standard" } else { "expert-major" };
    let report = json!({"path": args.out.to_string_lossy(), "layout": kind, "bytes": bytes, "verified": true});
    args.output.print(&report, || format!("Wrote and verified {} ({}, {kind}).", args.out.display(), size(bytes)))
}
