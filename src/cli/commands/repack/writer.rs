//! Writes the new file, which gets its name only once it has been read back from the disk.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use expert_arena::internal::GgmlType;

use super::layout::Layout;
use crate::progress::Progress;
use crate::report::size;
use expert_arena::internal::gguf::Gguf;

const CHUNK_BYTES: usize = 4 << 20;

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Passes bytes on, keeps their checksum, and shows progress. It fails after Ctrl-C.
struct Checksummed<W> {
    to: W,
    checksum: crc32fast::Hasher,
    progress: Progress,
}

impl<W: Write> Checksummed<W> {
    fn new(to: W, what: &str, bytes: u64) -> Self {
        Self { to, checksum: crc32fast::Hasher::new(), progress: Progress::new(what, bytes) }
    }

    fn copy_from(&mut self, from: impl Read, bytes: u64) -> io::Result<()> {
        let mut from = BufReader::with_capacity(CHUNK_BYTES.min(bytes as usize), from.take(bytes));
        let copied = io::copy(&mut from, self)?;
        if copied < bytes {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(())
    }

    fn finish(mut self) -> io::Result<u32> {
        self.flush()?;
        Ok(self.checksum.finalize())
    }
}

impl<W: Write> Write for Checksummed<W> {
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

/// What repacking must keep of a tensor.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Description<'a> {
    name: &'a str,
    shape: &'a [u64],
    kind: GgmlType,
}

fn describe(model: &Gguf) -> BTreeSet<Description<'_>> {
    model
        .tensors
        .iter()
        .map(|tensor| Description { name: &tensor.name, shape: &tensor.shape, kind: tensor.kind })
        .collect()
}

fn modified_times(files: &[File]) -> io::Result<Vec<SystemTime>> {
    files.iter().map(|file| file.metadata()?.modified()).collect()
}

fn copy_runs(model: &Gguf, layout: &Layout, writer: &mut Checksummed<impl Write>) -> Result<()> {
    let inputs = model.paths.iter().map(File::open).collect::<io::Result<Vec<_>>>()?;
    let before = modified_times(&inputs)?;
    for run in &layout.runs {
        let mut input = &inputs[run.file];
        input.seek(io::SeekFrom::Start(run.offset))?;
        writer
            .copy_from(input, run.bytes)
            .with_context(|| format!("while copying from {}", model.paths[run.file].display()))?;
        writer.copy_from(io::repeat(0), run.zeros)?;
    }
    ensure!(modified_times(&inputs)? == before, "the input changed while it was read");
    Ok(())
}

fn checksum_on_disk(path: &Path, bytes: u64) -> Result<u32> {
    expert_arena::internal::drop_from_page_cache(path)?;
    let mut reader = Checksummed::new(io::sink(), "Verifying", bytes);
    reader.copy_from(File::open(path)?, bytes)?;
    Ok(reader.finish()?)
}

/// Returns the file's size.
pub(crate) fn write(model: &Gguf, layout: &Layout, out: &Path) -> Result<u64> {
    // Ctrl-C becomes an error, so that the partial file is removed.
    ctrlc::set_handler(|| INTERRUPTED.store(true, Ordering::Relaxed))?;
    let header = layout.header.to_bytes()?;
    let total = header.len() as u64 + layout.runs.iter().map(|run| run.bytes + run.zeros).sum::<u64>();
    let folder = std::path::absolute(out)?.with_file_name("");
    let free = fs4::available_space(&folder)?;
    ensure!(total <= free, "it needs {}, and {} has {} free", size(total), folder.display(), size(free));

    // An ordinary file, since a temporary one would be readable by its owner alone.
    let create = |path: &Path| File::create_new(path);
    let partial = tempfile::Builder::new().prefix("repack-").suffix(".partial").make_in(&folder, create)?;
    let mut writer = Checksummed::new(BufWriter::with_capacity(CHUNK_BYTES, partial.as_file()), "Writing", total);
    writer.write_all(&header)?;
    copy_runs(model, layout, &mut writer)?;
    let written = writer.finish()?;
    partial.as_file().sync_all()?;

    let read_back = checksum_on_disk(partial.path(), total)?;
    ensure!(read_back == written, "what was read back differs from what was written");
    let copy = Gguf::read_whole(partial.path())?;
    ensure!(describe(&copy) == describe(model), "the new header does not describe the same tensors");
    partial.persist_noclobber(out)?;
    Ok(total)
}
