//! How fast a file can be read in the way that the arena reads it.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::file::open_past_page_cache;
use super::scratch::Scratch;
use super::storage::{READERS, stamp_of};
use crate::error::{Error, Result};
use crate::os::FileRoute;
use crate::telemetry::Log;

/// Odd and large, so that multiples of it visit a file's pieces in a scattered order.
const SCATTER: u64 = 2_654_435_761;

/// Bytes a second over about `time`, in scattered reads of `read_bytes`, and whether they bypassed the page cache.
pub fn measure_reads(path: &Path, read_bytes: usize, time: Duration) -> Result<(f64, bool)> {
    let file = open_past_page_cache(&[FileRoute::by_name(path)], &Log::default())?.remove(0);
    let pieces = stamp_of(&*file)?.bytes.checked_div(read_bytes as u64).filter(|&pieces| pieces > 0);
    let pieces = pieces.ok_or_else(|| Error::invalid(format!("{} is too small to measure", path.display())))?;
    let started = Instant::now();
    let reads = AtomicU64::new(0);
    let read = || {
        let mut scratch = Scratch::default();
        loop {
            let piece = reads.fetch_add(1, Ordering::Relaxed).wrapping_mul(SCATTER) % pieces;
            scratch.read(&*file, piece * read_bytes as u64, read_bytes)?;
            if started.elapsed() >= time {
                return Ok(());
            }
        }
    };
    std::thread::scope(|scope| {
        let readers: Vec<_> = (0..READERS).map(|_| scope.spawn(read)).collect();
        readers.into_iter().try_for_each(|reader| reader.join().unwrap_or_else(|panic| Err(Error::from_panic(&*panic))))
    })?;
    Ok((reads.into_inner() as f64 * read_bytes as f64 / started.elapsed().as_secs_f64(), file.is_direct()))
}
