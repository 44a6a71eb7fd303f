//! Evidence that a file still holds what it held at start.
//!
//! Every read is followed by a look at the file's stamp. Once the file has been written to, a range is served only if it
//! was read before, and matches the checksum from then. Nothing can vouch for any other, for as long as the file is open.
//!
//! `touch` and `chmod` move the stamp too, and leave unread ranges trusted. In case one has covered a write, any new stamp
//! is checked in three ways:
//!
//! 1. At once: the samples taken at start, and then for up to half a second, the first bytes of the ranges that have been
//!    read, and those ranges whole.
//! 2. From then on, every read of such a range, whole, before its bytes are used.
//! 3. While the arena is idle, every such range, after which the second can stop.
//!
//! A mismatch in any of them refuses the file until its stamp moves again.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use super::scratch::Scratch;
use super::storage::{Storage, stamp_of};
use crate::error::{Code, Error, Result};
use crate::os::Stamp;
use crate::store::file_identity::{self, checksum};

const PROBE_BYTES: usize = 512;
const CHECK_TIME: Duration = Duration::from_millis(500);
/// A prime above any number of ranges. Its multiples visit them all in a scattered order, so that the probes that there
/// is time for are spread over the file.
const SCATTER: u64 = 2_654_435_761;

struct Range {
    offset: u64,
    bytes: usize,
    checksum: AtomicU64,
    /// Of its first `PROBE_BYTES`.
    probe_checksum: AtomicU64,
}

#[derive(Clone, Copy)]
struct Trust {
    stamp: Stamp,
    /// A range that did not match under this stamp. It is the first to be checked under the next.
    mismatch: Option<usize>,
    /// The ranges from this one on have not been read again since the stamp moved.
    unchecked_from: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Recheck {
    More,
    Done,
}

pub(super) struct ChangeDetector {
    trust: RwLock<Trust>,
    /// The samples, then the ranges that the owner has added.
    ranges: Vec<Range>,
    samples: usize,
    /// Held while a new stamp is checked, so that one reader does it for all.
    checking: Mutex<()>,
}

fn changed(storage: &dyn Storage, how: &str) -> Error {
    let advice = "restore it, or restart to load it as it is";
    Error::new(Code::SourceChanged, format!("{} changed while in use ({how}); {advice}", storage.name()))
}

pub(super) fn cannot_vouch(storage: &dyn Storage) -> Error {
    let how = "it was written to, so what had not been read by then cannot be vouched for";
    Error::new(
        Code::SourceChanged,
        format!("{} changed while in use ({how}); restart to load it as it is", storage.name()),
    )
}

impl Range {
    fn new(offset: u64, bytes: usize) -> Self {
        Self { offset, bytes, checksum: AtomicU64::new(0), probe_checksum: AtomicU64::new(0) }
    }

    fn is_known(&self) -> bool {
        self.checksum.load(Relaxed) != 0
    }

    /// The first bytes to be shown are taken on trust.
    fn agrees(&self, bytes: &[u8]) -> bool {
        let actual = checksum(bytes);
        match self.checksum.compare_exchange(0, actual, Relaxed, Relaxed) {
            Ok(_) => {
                self.probe_checksum.store(checksum(&bytes[..self.bytes.min(PROBE_BYTES)]), Relaxed);
                true
            }
            Err(known) => known == actual,
        }
    }

    fn is_unchanged(&self, storage: &dyn Storage, scratch: &mut Scratch) -> Result<bool> {
        let known = self.checksum.load(Relaxed);
        Ok(known == 0 || known == checksum(scratch.read(storage, self.offset, self.bytes)?))
    }

    fn starts_unchanged(&self, storage: &dyn Storage, scratch: &mut Scratch) -> Result<bool> {
        let known = self.probe_checksum.load(Relaxed);
        Ok(known == 0 || known == checksum(scratch.read(storage, self.offset, self.bytes.min(PROBE_BYTES))?))
    }
}

impl ChangeDetector {
    pub(super) fn new(storage: &dyn Storage) -> Result<Self> {
        let stamp = stamp_of(storage)?;
        let mut scratch = Scratch::default();
        let mut ranges = Vec::new();
        for (offset, bytes) in file_identity::samples(stamp.bytes) {
            let range = Range::new(offset, bytes);
            range.checksum.store(checksum(scratch.read(storage, offset, range.bytes)?), Relaxed);
            ranges.push(range);
        }
        Ok(Self {
            trust: RwLock::new(Trust { stamp, mismatch: None, unchecked_from: usize::MAX }),
            samples: ranges.len(),
            ranges,
            checking: Mutex::new(()),
        })
    }

    pub(super) fn file_bytes(&self) -> u64 {
        self.last_trusted().bytes
    }

    pub(super) fn sample_checksums(&self) -> impl Iterator<Item = u64> {
        self.ranges[..self.samples].iter().map(|range| range.checksum.load(Relaxed))
    }

    /// How many there are, which is the number that the next one will get.
    pub(super) fn ranges(&self) -> usize {
        self.ranges.len()
    }

    /// Adds a range that may be read later.
    pub(super) fn watch(&mut self, offset: u64, bytes: usize) {
        self.ranges.push(Range::new(offset, bytes));
    }

    /// The stamp under which reads may be used. `None` while the file is refused.
    pub(super) fn trusted(&self) -> Option<Stamp> {
        let trust = self.trust.read();
        trust.mismatch.is_none().then_some(trust.stamp)
    }

    pub(super) fn last_trusted(&self) -> Stamp {
        self.trust.read().stamp
    }

    /// Whether a copy of a range from elsewhere is what has been seen of it. The first is taken on trust.
    pub(super) fn agrees(&self, range: usize, bytes: &[u8]) -> bool {
        self.ranges[range].agrees(bytes)
    }

    pub(super) fn is_written(&self) -> bool {
        self.last_trusted().writes != 0
    }

    /// Notes what a read under a trusted stamp brought, and fails if the range held something else before.
    pub(super) fn accept(&self, storage: &dyn Storage, range: usize, bytes: &[u8]) -> Result<()> {
        let is_known = self.ranges[range].is_known();
        let is_written = self.is_written();
        if is_written && !is_known {
            return Err(cannot_vouch(storage));
        }
        let may_differ = is_written || range >= self.trust.read().unchecked_from;
        if is_known && !may_differ {
            return Ok(());
        }
        if self.agrees(range, bytes) { Ok(()) } else { Err(self.refuse(storage, range)) }
    }

    /// Trusts the file's present stamp if its contents look as they did.
    pub(super) fn check(&self, storage: &dyn Storage) -> Result<()> {
        let _checking = self.checking.lock();
        let stamp = stamp_of(storage)?;
        let trust = *self.trust.read();
        if stamp == trust.stamp {
            return trust.mismatch.map_or(Ok(()), |range| Err(self.rewritten(storage, range)));
        }
        if stamp.bytes != trust.stamp.bytes {
            let verb = if stamp.bytes < trust.stamp.bytes { "truncated" } else { "extended" };
            return Err(changed(storage, &format!("{verb} from {} to {} bytes", trust.stamp.bytes, stamp.bytes)));
        }
        if let Some(range) = self.find_mismatch(storage, trust.mismatch)? {
            // The old stamp stays, since a restoring write may land within one tick of the file system's clock.
            return Err(self.refuse(storage, range));
        }
        if stamp_of(storage)? != stamp {
            return Err(changed(storage, "still being written"));
        }
        *self.trust.write() = Trust { stamp, mismatch: None, unchecked_from: self.samples };
        Ok(())
    }

    fn find_mismatch(&self, storage: &dyn Storage, suspect: Option<usize>) -> Result<Option<usize>> {
        let mut scratch = Scratch::default();
        for index in suspect.into_iter().chain(0..self.samples) {
            if !self.ranges[index].is_unchanged(storage, &mut scratch)? {
                return Ok(Some(index));
            }
        }
        let started = Instant::now();
        let count = self.ranges.len() as u64;
        let scattered = (0..count).map(|turn| (turn * SCATTER % count) as usize);
        let while_there_is_time = scattered.take_while(|_| started.elapsed() < CHECK_TIME);
        for index in while_there_is_time.clone() {
            if !self.ranges[index].starts_unchanged(storage, &mut scratch)? {
                return Ok(Some(index));
            }
        }
        for index in while_there_is_time {
            if !self.ranges[index].is_unchanged(storage, &mut scratch)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    /// Reads one more range again. It fails only as it finds a mismatch: a range that cannot be read is left for later.
    pub(super) fn recheck_one(&self, storage: &dyn Storage) -> Result<Recheck> {
        // Looking often keeps a write and a later `touch` from being seen as one change.
        let _ = stamp_of(storage);
        let before = *self.trust.read();
        let next = (before.unchecked_from..self.ranges.len()).find(|&index| self.ranges[index].is_known());
        let Some(index) = next.filter(|_| before.mismatch.is_none()) else { return Ok(Recheck::Done) };
        let Ok(is_unchanged) = self.ranges[index].is_unchanged(storage, &mut Scratch::default()) else {
            return Ok(Recheck::Done);
        };
        if stamp_of(storage).ok() != Some(before.stamp) {
            return Ok(Recheck::Done);
        }
        if !is_unchanged {
            return Err(self.refuse(storage, index));
        }
        let mut trust = self.trust.write();
        if trust.stamp == before.stamp {
            trust.unchecked_from = index + 1;
        }
        Ok(Recheck::More)
    }

    fn refuse(&self, storage: &dyn Storage, range: usize) -> Error {
        self.trust.write().mismatch = Some(range);
        self.rewritten(storage, range)
    }

    fn rewritten(&self, storage: &dyn Storage, range: usize) -> Error {
        changed(storage, &format!("rewritten near byte {}", self.ranges[range].offset))
    }
}
