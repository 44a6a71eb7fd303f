//! Reading a model from the page cache where that has it, and leaving no copy there where it has not.
//!
//! Asking for a page that is not there costs a small read from the disk. So each part of the file is asked about less
//! and less often while the answer is no.

use std::io;

use parking_lot::Mutex;

use crate::os::{self, ModelFile, SECTOR};

const REGIONS: usize = 32;
const MOST_SKIPS: u32 = 255;

#[derive(Clone, Copy, Default)]
struct BackOff {
    /// Reads that go by before the next question.
    skips_left: u32,
    /// The same after the next miss.
    next_skips: u32,
}

impl BackOff {
    fn is_due(&mut self) -> bool {
        let is_due = self.skips_left == 0;
        self.skips_left = self.skips_left.saturating_sub(1);
        is_due
    }

    fn note_miss(&mut self) {
        self.skips_left = self.next_skips;
        self.next_skips = (2 * self.next_skips + 1).min(MOST_SKIPS);
    }
}

pub(super) struct PageCache {
    buffered: ModelFile,
    region_bytes: u64,
    regions: Mutex<[BackOff; REGIONS]>,
}

impl PageCache {
    pub(super) fn new(buffered: ModelFile) -> io::Result<Self> {
        let region_bytes = buffered.stamp()?.bytes / REGIONS as u64 + 1;
        Ok(Self { buffered, region_bytes, regions: Mutex::default() })
    }

    /// As `ModelFile::read_at`. What is not cached comes through `direct`, a handle on the same file.
    pub(super) fn read_at(&self, direct: &ModelFile, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let region = ((offset / self.region_bytes) as usize).min(REGIONS - 1);
        if !self.regions.lock()[region].is_due() {
            return direct.read_at(buffer, offset);
        }
        // One page is asked for first, so that the kernel fetches no more than that.
        let has_first_page = os::read_cached(&self.buffered, &mut buffer[..SECTOR], offset) == SECTOR;
        let asked = if has_first_page { buffer.len() } else { SECTOR };
        let cached = if has_first_page { os::read_cached(&self.buffered, buffer, offset) } else { 0 };
        // A count that is not whole sectors has reached the end of the file.
        if cached == buffer.len() || !cached.is_multiple_of(SECTOR) {
            self.regions.lock()[region] = BackOff::default();
            return Ok(cached);
        }
        self.regions.lock()[region].note_miss();
        let rest = offset + cached as u64;
        let outcome = direct.read_at(&mut buffer[cached..], rest);
        self.buffered.forget_cached(rest, (asked - cached) as u64);
        Ok(cached + outcome?)
    }
}
