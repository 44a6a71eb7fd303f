//! Adding entries, and making room for them within the cap.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use memmap2::MmapMut;

use super::entry::{HEADER_BYTES, Header, Piece};
use super::folder::{self, LABEL, Ledger, Shelf, Stored};
use super::inspect::Label;
use super::{Ssd, Workspace};
use crate::cache::Key;
use crate::os;
use crate::source::Source;

/// How often a full cache looks at what other processes have done.
const SURVEY_INTERVAL: Duration = Duration::from_secs(30);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

pub struct Writer {
    ssd: Arc<Ssd>,
    cap: u64,
    /// Its shared lock tells others that the shelf is in use.
    _label: File,
    /// Other models' entries that may go before any of ours, oldest last.
    foreign: Vec<Stored>,
    surveyed: Instant,
    failed: Option<Instant>,
    header: MmapMut,
    workspace: Workspace,
}

impl Writer {
    pub(super) fn new(ssd: Arc<Ssd>, source: &Source) -> io::Result<Self> {
        fs::create_dir_all(&ssd.folder.root)?;
        let mut ledger = ssd.folder.lock()?;
        fs::create_dir_all(&ssd.shelf)?;
        let path = ssd.shelf.join(LABEL);
        if Label::read(&path).is_none() {
            folder::remove(&path)?;
            let label = Label::new(source.name(), ssd.layout.keys.count() as u64);
            File::create_new(&path)?.write_all(&serde_json::to_vec(&label)?)?;
        }
        let label = File::open(&path)?;
        label.lock_shared()?;
        let mut writer = Self {
            cap: ssd.stats().budget_bytes,
            ssd,
            _label: label,
            foreign: Vec::new(),
            surveyed: Instant::now(),
            failed: None,
            header: MmapMut::map_anon(HEADER_BYTES)?,
            workspace: Workspace::default(),
        };
        writer.survey(&mut ledger)?;
        Ok(writer)
    }

    /// Adds the expert, whose slot holds `slot`, unless it is there. `victim` names one of this model's entries to
    /// make way, if any should. Returns whether the expert is now there.
    pub fn store(&mut self, source: &Source, key: Key, slot: &[u8], victim: impl FnMut() -> Option<Key>) -> bool {
        let is_paused = self.failed.is_some_and(|failed| failed.elapsed() < PAUSE_AFTER_FAILURE);
        if !self.ssd.has(key)
            && !is_paused
            && let Err(error) = self.try_store(source, key, slot, victim)
        {
            self.ssd.count(|counters| counters.failed_writes += 1);
            if self.failed.replace(Instant::now()).is_none() {
                self.ssd
                    .log
                    .warn(&format!("cannot write to the SSD cache {}: {error}", self.ssd.folder.root.display()));
            }
        }
        self.ssd.has(key)
    }

    fn try_store(
        &mut self,
        source: &Source,
        key: Key,
        slot: &[u8],
        mut victim: impl FnMut() -> Option<Key>,
    ) -> io::Result<()> {
        let (ssd, mut ledger) = (self.ssd.clone(), self.lock()?);
        let (charge, cap) = (ssd.charge(key), self.cap);
        let is_full = |ledger: &Ledger| ledger.used().saturating_add(charge) > cap;
        if ledger.used.is_none() || (is_full(&ledger) && self.surveyed.elapsed() > SURVEY_INTERVAL) {
            self.survey(&mut ledger)?;
        }
        // Another server may have written it.
        if ssd.path(key, &mut self.workspace).is_file() {
            ssd.mark(key, true);
            return Ok(());
        }
        while is_full(&ledger) {
            if let Some(entry) = self.foreign.pop() {
                ledger.remove(&entry.path, entry.charge)?;
            } else if let Some(victim) = victim() {
                self.remove(&mut ledger, victim)?;
                ssd.count(|counters| counters.evictions += 1);
            } else {
                return Ok(());
            }
        }
        ledger.set(ledger.used() + charge)?;
        if let Err(error) = self.write(source, key, slot) {
            folder::remove(&ssd.folder.incoming())?;
            ledger.set(ledger.used() - charge)?;
            return Err(error);
        }
        ssd.mark(key, true);
        ssd.count(|counters| {
            counters.writes += 1;
            counters.bytes_written += (HEADER_BYTES + slot.len()) as u64;
            counters.used_bytes = ledger.used();
        });
        Ok(())
    }

    fn write(&mut self, source: &Source, key: Key, slot: &[u8]) -> io::Result<()> {
        let ssd = &*self.ssd;
        let payload = |piece: &Piece| &slot[piece.position as usize - HEADER_BYTES..][..piece.bytes as usize];
        let pieces = (0..ssd.layer_of(key).extents.len()).map(|extent| (extent, ssd.piece(key, extent)));
        // A sum would vouch for whatever it was given, and for good.
        if !pieces.clone().all(|(extent, piece)| source.agrees(key, extent, payload(&piece))) {
            return Err(io::Error::other("an expert in RAM is not as it was read"));
        }
        let summed = |(extent, piece): (usize, Piece)| Piece {
            sum: *ssd.sum(key, extent).get_or_init(|| piece.sum_of(&ssd.identity, payload(&piece))),
            ..piece
        };
        Header::new(ssd.identity, pieces.map(summed)).write(&mut self.header);
        // Nothing is synced: an entry that a power cut tears fails its sum.
        let incoming = ssd.folder.incoming();
        let attempt = |direct| {
            folder::remove(&incoming)?;
            let mut file = os::create_file(&incoming, direct)?;
            file.write_all(&self.header)?;
            file.write_all(slot)
        };
        match attempt(ssd.direct.load(Relaxed)) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => attempt(false)?,
            outcome => outcome?,
        }
        fs::rename(&incoming, ssd.path(key, &mut self.workspace))
    }

    /// Takes the lock, and removes the entries that readers have found bad.
    fn lock(&mut self) -> io::Result<Ledger> {
        let mut ledger = self.ssd.folder.lock()?;
        let condemned = std::mem::take(&mut *self.ssd.condemned.lock());
        for key in condemned {
            self.remove(&mut ledger, key)?;
        }
        Ok(ledger)
    }

    fn remove(&mut self, ledger: &mut Ledger, key: Key) -> io::Result<()> {
        self.ssd.mark(key, false);
        let path = self.ssd.path(key, &mut self.workspace);
        // A torn entry was counted at the length that it has.
        let charge = fs::symlink_metadata(path).map_or(0, |file| self.ssd.folder.charge(file.len()));
        ledger.remove(path, charge.min(self.ssd.charge(key)))
    }

    /// Counts the folder afresh, and brings it within the cap.
    fn survey(&mut self, ledger: &mut Ledger) -> io::Result<()> {
        let ssd = &*self.ssd;
        folder::remove(&ssd.folder.incoming())?;
        let mut shelves = ssd.folder.shelves()?;
        shelves.retain(|shelf| !(shelf.entries.is_empty() && shelf.take_down()));
        ledger.set(ssd.folder.total(&shelves))?;
        // Models that are being served each keep a fair share.
        let share = self.cap / shelves.iter().filter(|shelf| shelf.is_in_use()).count().max(1) as u64;
        let mut protected = Vec::new();
        self.foreign.clear();
        for shelf in shelves {
            let (floor, mut charge) = (if shelf.is_in_use() { share } else { 0 }, shelf.charge());
            let Shelf { path, entries, .. } = shelf;
            for entry in entries {
                let key = ssd.key_at(&entry.path);
                key.iter().for_each(|&key| ssd.mark(key, true));
                let may_go = key.is_none() && (charge > floor || path == ssd.shelf);
                charge -= entry.charge;
                if may_go { &mut self.foreign } else { &mut protected }.push(entry);
            }
        }
        for entries in [&mut self.foreign, &mut protected] {
            entries.sort_by_key(|entry| Reverse(entry.written));
        }
        while ledger.used() > self.cap
            && let Some(entry) = self.foreign.pop().or_else(|| protected.pop())
        {
            ssd.key_at(&entry.path).iter().for_each(|&key| ssd.mark(key, false));
            ledger.remove(&entry.path, entry.charge)?;
        }
        ssd.count(|counters| counters.used_bytes = ledger.used());
        self.surveyed = Instant::now();
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if !self.ssd.condemned.lock().is_empty() {
            let _ = self.lock();
        }
    }
}
