//! Adding entries, and making room for them within the cap.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use memmap2::MmapMut;

use super::entry::{HEADER_BYTES, Header, Piece};
use super::eviction::Eviction;
use super::folder::{LABEL, Ledger, StoredEntry};
use super::inspect::Label;
use super::tier::{EntryBuffers, SsdTier};
use crate::cache::Key;
use crate::os::{self, Access};

/// How often a full cache looks at what other processes have done.
const RECOUNT_INTERVAL: Duration = Duration::from_secs(30);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

pub(crate) struct SsdWriter {
    ssd: Arc<SsdTier>,
    cap: u64,
    /// Its shared lock tells others that the model's directory is in use.
    _label: File,
    /// Other models' entries that may go before any of ours, oldest last.
    foreign: Vec<StoredEntry>,
    recounted: Instant,
    last_failure: Option<Instant>,
    header: MmapMut,
    buffers: EntryBuffers,
}

impl SsdWriter {
    /// `None`, with a warning, if the folder cannot be written to.
    pub(crate) fn open(ssd: &Arc<SsdTier>) -> Option<Self> {
        match Self::try_open(ssd.clone()) {
            Ok(writer) => Some(writer),
            Err(error) => {
                let directory = ssd.folder.directory();
                ssd.log.warn(&format!("nothing will be added to the SSD cache {}: {error}", directory.display()));
                None
            }
        }
    }

    fn try_open(ssd: Arc<SsdTier>) -> io::Result<Self> {
        fs::create_dir_all(&ssd.folder.root)?;
        let mut ledger = ssd.folder.lock()?;
        fs::create_dir_all(&ssd.directory)?;
        let path = ssd.directory.join(LABEL);
        if Label::read(&path).is_none() {
            os::remove_if_there(&path)?;
            let label = Label::new(ssd.source.name(), ssd.layout().keys.count() as u64);
            File::create_new(&path)?.write_all(&serde_json::to_vec(&label)?)?;
        }
        let label = File::open(&path)?;
        label.lock_shared()?;
        let mut writer = Self {
            cap: ssd.stats().budget_bytes,
            ssd,
            _label: label,
            foreign: Vec::new(),
            recounted: Instant::now(),
            last_failure: None,
            header: MmapMut::map_anon(HEADER_BYTES)?,
            buffers: EntryBuffers::default(),
        };
        writer.recount(&mut ledger)?;
        writer.ssd.has_writer.store(true, Relaxed);
        Ok(writer)
    }

    /// Adds the expert, whose slot holds `slot`, unless it is there. Without an `eviction`, none of this model's
    /// entries is removed for it.
    pub(crate) fn store(&mut self, key: Key, slot: &[u8], eviction: Option<&Eviction>) {
        let is_paused = self.last_failure.is_some_and(|failure| failure.elapsed() < PAUSE_AFTER_FAILURE);
        if is_paused || self.ssd.present.contains(key) {
            return;
        }
        let outcome = self.try_store(key, slot, eviction);
        self.ssd.is_failing.store(outcome.is_err(), Relaxed);
        let Err(error) = outcome else { return };
        self.ssd.counters().failed_writes += 1;
        if self.last_failure.is_none() {
            self.ssd.log.warn(&format!("cannot write to the SSD cache {}: {error}", self.ssd.folder.root.display()));
        }
        self.last_failure = Some(Instant::now());
    }

    fn try_store(&mut self, key: Key, slot: &[u8], eviction: Option<&Eviction>) -> io::Result<()> {
        let mut ledger = self.lock()?;
        let ssd = self.ssd.clone();
        let charge = ssd.charge(key);
        let cap = self.cap;
        let is_full = |ledger: &Ledger| ledger.used().saturating_add(charge) > cap;
        if ledger.used.is_none() || (is_full(&ledger) && self.recounted.elapsed() > RECOUNT_INTERVAL) {
            self.recount(&mut ledger)?;
        }
        // Another server may have written it.
        if ssd.path(key, &mut self.buffers).is_file() {
            ssd.present.insert(key);
            return Ok(());
        }
        while is_full(&ledger) {
            if let Some(entry) = self.foreign.pop() {
                ledger.remove(&entry.path, entry.charge)?;
                continue;
            }
            let Some(victim) = eviction.and_then(|eviction| eviction.victim(&ssd.present, key)) else { return Ok(()) };
            self.remove(&mut ledger, victim)?;
            ssd.counters().evictions += 1;
        }
        ledger.set(ledger.used() + charge)?;
        if let Err(error) = self.write(key, slot) {
            ssd.folder.discard_incoming()?;
            ledger.set(ledger.used() - charge)?;
            return Err(error);
        }
        ssd.present.insert(key);
        let mut counters = ssd.counters();
        counters.writes += 1;
        counters.bytes_written += (HEADER_BYTES + slot.len()) as u64;
        counters.used_bytes = ledger.used();
        self.publish_fullness(&ledger);
        Ok(())
    }

    fn publish_fullness(&self, ledger: &Ledger) {
        let largest = self.ssd.folder.charge((HEADER_BYTES + self.ssd.layout().largest_slot_bytes()) as u64);
        let is_full = self.foreign.is_empty() && ledger.used().saturating_add(largest) > self.cap;
        self.ssd.is_full.store(is_full, Relaxed);
    }

    fn write(&mut self, key: Key, slot: &[u8]) -> io::Result<()> {
        let ssd = &*self.ssd;
        let mut pieces = Vec::new();
        for extent in 0..ssd.layout().layer_of(key).extents.len() {
            let piece = ssd.piece(key, extent);
            let payload = &slot[piece.position as usize - HEADER_BYTES..][..piece.bytes as usize];
            // Bytes that were damaged in RAM would be stored with a SHA-256 that fits them, and pass in every later run.
            if !ssd.source.agrees(key, extent, payload) {
                return Err(io::Error::other("an expert in RAM is not as it was read"));
            }
            let sum = *ssd.sum(key, extent).get_or_init(|| piece.sum_of(&ssd.identity, payload));
            pieces.push(Piece { sum, ..piece });
        }
        Header::new(ssd.identity, pieces).write(&mut self.header);
        // Nothing is synced: an entry that a power cut tears fails its sum.
        let incoming = ssd.folder.incoming();
        let attempt = |access| {
            ssd.folder.discard_incoming()?;
            let mut file = os::create_file(&incoming, access)?;
            file.write_all(&self.header)?;
            file.write_all(slot)
        };
        match attempt(ssd.access()) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => attempt(Access::Buffered)?,
            outcome => outcome?,
        }
        ssd.folder.publish(ssd.path(key, &mut self.buffers))
    }

    /// Takes the folder's lock, and removes the entries that readers have found bad.
    fn lock(&mut self) -> io::Result<Ledger> {
        let mut ledger = self.ssd.folder.lock()?;
        let corrupt = std::mem::take(&mut *self.ssd.corrupt.lock());
        for key in corrupt {
            self.remove(&mut ledger, key)?;
        }
        Ok(ledger)
    }

    fn remove(&mut self, ledger: &mut Ledger, key: Key) -> io::Result<()> {
        self.ssd.present.remove(key);
        let path = self.ssd.path(key, &mut self.buffers);
        // A torn entry was counted at the length that it has.
        let charge = fs::symlink_metadata(path).map_or(0, |file| self.ssd.folder.charge(file.len()));
        ledger.remove(path, charge.min(self.ssd.charge(key)))
    }

    /// Counts the folder afresh, and brings it within the cap.
    fn recount(&mut self, ledger: &mut Ledger) -> io::Result<()> {
        let ssd = &*self.ssd;
        ssd.folder.discard_incoming()?;
        let mut directories = Vec::new();
        for directory in ssd.folder.directories()? {
            let has_gone = if directory.entries.is_empty() { directory.remove_if_unused() } else { false };
            if !has_gone {
                directories.push(directory);
            }
        }
        ledger.set(ssd.folder.total(&directories))?;
        // Models that are being served each keep a fair share.
        let in_use = directories.iter().filter(|directory| directory.is_in_use()).count();
        let share = self.cap / in_use.max(1) as u64;
        let mut protected = Vec::new();
        self.foreign.clear();
        for directory in directories {
            let floor = if directory.is_in_use() { share } else { 0 };
            let mut charge = directory.charge();
            for entry in directory.entries {
                let is_over_its_share = charge > floor;
                charge -= entry.charge;
                if let Some(key) = ssd.key_at(&entry.path) {
                    ssd.present.insert(key);
                    protected.push(entry);
                } else if is_over_its_share || directory.path == ssd.directory {
                    self.foreign.push(entry);
                } else {
                    protected.push(entry);
                }
            }
        }
        self.foreign.sort_by_key(|entry| Reverse(entry.written));
        protected.sort_by_key(|entry| Reverse(entry.written));
        while ledger.used() > self.cap {
            let Some(entry) = self.foreign.pop().or_else(|| protected.pop()) else { break };
            if let Some(key) = ssd.key_at(&entry.path) {
                ssd.present.remove(key);
            }
            ledger.remove(&entry.path, entry.charge)?;
        }
        ssd.counters().used_bytes = ledger.used();
        self.publish_fullness(ledger);
        self.recounted = Instant::now();
        Ok(())
    }
}

impl Drop for SsdWriter {
    fn drop(&mut self) {
        if !self.ssd.corrupt.lock().is_empty() {
            let _ = self.lock();
        }
    }
}
