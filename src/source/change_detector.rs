//! Evidence that a file still holds what it held at start.
//!
//! Every read is followed by a look at the file's stamp. When that has moved, the file is trusted again only if the
//! samples taken at start, and every range read since, still have their checksums.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};

use super::scratch::Scratch;
use super::storage::{Storage, stamp_of};
use crate::error::{Code, Error, Result};
use crate::os::SECTOR;
use crate::os::Stamp;

const SAMPLES: u64 = 128;
/// Set beside a checksum, so that zero can mean "never read".
const KNOWN: u64 = 1 << 32;

struct Range {
    offset: u64,
    bytes: usize,
    checksum: AtomicU64,
}

pub(super) struct ChangeDetector {
    bytes: u64,
    trusted: RwLock<Stamp>,
    /// The samples, then the ranges that the owner has added.
    ranges: Vec<Range>,
    samples: usize,
    /// Held during a recheck. It starts at the last mismatch, so that a damaged file is refused quickly.
    recheck_from: Mutex<usize>,
}

fn checksum(bytes: &[u8]) -> u64 {
    KNOWN | u64::from(crc32fast::hash(bytes))
}

impl ChangeDetector {
    pub(super) fn new(storage: &dyn Storage) -> Result<Self> {
        let stamp = stamp_of(storage)?;
        let sectors = stamp.bytes.div_ceil(SECTOR as u64);
        let count = sectors.min(SAMPLES);
        let mut scratch = Scratch::default();
        let mut ranges = Vec::new();
        for sample in 0..count {
            let offset = sample * sectors / count * SECTOR as u64;
            let bytes = (stamp.bytes - offset).min(SECTOR as u64) as usize;
            ranges.push(Range { offset, bytes, checksum: checksum(scratch.read(storage, offset, bytes)?).into() });
        }
        Ok(Self {
            bytes: stamp.bytes,
            trusted: RwLock::new(stamp),
            samples: ranges.len(),
            ranges,
            recheck_from: Mutex::new(0),
        })
    }

    pub(super) fn file_bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn sample_checksums(&self) -> impl Iterator<Item = u64> {
        self.ranges[..self.samples].iter().map(|range| range.checksum.load(Ordering::Relaxed))
    }

    /// How many there are, which is the number that the next one will get.
    pub(super) fn ranges(&self) -> usize {
        self.ranges.len()
    }

    /// Adds a range that may be read later.
    pub(super) fn watch(&mut self, offset: u64, bytes: usize) {
        self.ranges.push(Range { offset, bytes, checksum: AtomicU64::new(0) });
    }

    pub(super) fn trusted(&self) -> Stamp {
        *self.trusted.read()
    }

    /// Notes what a range held, the first time that it is read.
    pub(super) fn remember(&self, range: usize, bytes: &[u8]) {
        let known = &self.ranges[range].checksum;
        if known.load(Ordering::Relaxed) == 0 {
            known.store(checksum(bytes), Ordering::Relaxed);
        }
    }

    /// As `remember`, but if the range is known, says whether these are its bytes.
    pub(super) fn agrees(&self, range: usize, bytes: &[u8]) -> bool {
        let (known, actual) = (&self.ranges[range].checksum, checksum(bytes));
        known
            .compare_exchange(0, actual, Ordering::Relaxed, Ordering::Relaxed)
            .err()
            .is_none_or(|known| known == actual)
    }

    /// Trusts the file's present stamp if its contents are as they were.
    pub(super) fn recheck(&self, storage: &dyn Storage) -> Result<()> {
        let changed = |how: String| {
            let advice = "restore it, or restart to load it as it is";
            Error::new(Code::SourceChanged, format!("{} changed while in use ({how}); {advice}", storage.name()))
        };
        let mut from = self.recheck_from.lock();
        let stamp = stamp_of(storage)?;
        if stamp == self.trusted() {
            return Ok(());
        }
        if stamp.bytes != self.bytes {
            let verb = if stamp.bytes < self.bytes { "truncated" } else { "extended" };
            return Err(changed(format!("{verb} from {} to {} bytes", self.bytes, stamp.bytes)));
        }
        let mut scratch = Scratch::default();
        for index in (*from..self.ranges.len()).chain(0..*from) {
            let range = &self.ranges[index];
            let known = range.checksum.load(Ordering::Relaxed);
            if known != 0 && checksum(scratch.read(storage, range.offset, range.bytes)?) != known {
                *from = index;
                return Err(changed(format!("rewritten near byte {}", range.offset)));
            }
        }
        if stamp_of(storage)? != stamp {
            return Err(changed("still being written".to_owned()));
        }
        *self.trusted.write() = stamp;
        Ok(())
    }
}
