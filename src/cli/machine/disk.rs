//! How fast a disk gives reads of an expert's size.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use tempfile::{NamedTempFile, TempPath};

use crate::report::MIB;

const SAMPLE_BYTES: u64 = 128 * MIB;
const SAMPLE_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Serialize)]
pub(crate) struct Disk {
    pub bytes_per_second: f64,
    pub direct: bool,
}

/// The file is closed, as on Windows a model is not opened while anything can write to it.
fn write_scratch_file(folder: &Path) -> io::Result<TempPath> {
    let mut scratch = NamedTempFile::new_in(folder)?;
    let mut noise = vec![0; MIB as usize];
    for _ in 0..SAMPLE_BYTES / MIB {
        fastrand::fill(&mut noise);
        scratch.write_all(&noise)?;
    }
    Ok(scratch.into_temp_path())
}

impl Disk {
    /// On a complete file, unless it is too small to tell.
    pub(crate) fn measure_on(file: &Path, read_bytes: u64) -> Result<Self> {
        if file.metadata()?.len() < SAMPLE_BYTES {
            return Self::measure_beside(file, read_bytes);
        }
        Self::time_reads(file, read_bytes)
    }

    /// On a scratch file in the same folder.
    pub(crate) fn measure_beside(file: &Path, read_bytes: u64) -> Result<Self> {
        let folder = file.canonicalize().or_else(|_| std::path::absolute(file))?.with_file_name("");
        let scratch = write_scratch_file(&folder)
            .with_context(|| format!("cannot write a scratch file in {}", folder.display()))?;
        Self::time_reads(&scratch, read_bytes)
    }

    fn time_reads(file: &Path, read_bytes: u64) -> Result<Self> {
        expert_arena::internal::drop_from_page_cache(file)?;
        let read_bytes = read_bytes.clamp(4096, 16 * MIB) as usize;
        // A disk can burst for a moment, so the first reads are not counted.
        expert_arena::internal::measure_reads(file, read_bytes, SAMPLE_TIME / 4)?;
        let (bytes_per_second, direct) = expert_arena::internal::measure_reads(file, read_bytes, SAMPLE_TIME)?;
        Ok(Self { bytes_per_second, direct })
    }
}
