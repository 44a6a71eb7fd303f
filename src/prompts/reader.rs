//! The thread that finds and reads entries, so that a slow disk holds up only the request that waits for it.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crossbeam::channel::{self, Sender};
use memmap2::MmapMut;
use parking_lot::Mutex;

use super::catalogue::Catalogue;
use super::entry::{BLOCK_BYTES, EntryReader};
use super::patience::{DISK_PATIENCE, REQUEST_PATIENCE, TIME_FOR_A_BLOCK, TIME_FOR_A_HEADER};
use super::prompt::Prompt;
use super::restoring::Restoring;
use super::writer::{Writer, spawn};
use crate::error::Result;

pub(super) struct Search {
    pub request: Prompt,
    /// By what the host holds.
    pub spared_already: usize,
    pub most_held_bytes: u64,
    /// Whether a state that is too large to hold is read twice, so that the host starts on it only if all of it is sound.
    pub checks_first: bool,
}

impl Search {
    fn is_served_by(&self, stored: &Prompt) -> bool {
        stored.repays_reading(&self.request, self.spared_already)
    }
}

struct Job {
    /// It has gone once the host has given up.
    search: Weak<Search>,
    found: Sender<Restoring>,
}

/// When the thread will be overdue, unless the disk brings something. `None` while it is not waiting for the disk.
#[derive(Default)]
struct Due(Mutex<Option<Instant>>);

impl Due {
    fn start(&self) {
        *self.0.lock() = Some(Instant::now() + DISK_PATIENCE);
    }

    fn extend(&self, earned: Duration) {
        let mut due = self.0.lock();
        *due = due.map(|due| (due + earned).min(Instant::now() + DISK_PATIENCE));
    }

    fn stop(&self) {
        *self.0.lock() = None;
    }
}

pub(super) struct Reader {
    jobs: Sender<Job>,
    due: Arc<Due>,
}

impl Reader {
    pub(super) fn start(catalogue: Arc<Catalogue>, writer: Writer) -> Result<Self> {
        let (jobs, queue) = channel::unbounded::<Job>();
        let due = Arc::<Due>::default();
        let thread = Thread { catalogue, writer, due: due.clone() };
        spawn("expert-lookups", move || {
            for job in queue {
                // After a panic the job's channels are closed, which the host takes for a miss.
                let _ = catch_unwind(AssertUnwindSafe(|| thread.serve(job)));
                thread.due.stop();
            }
        })?;
        Ok(Self { jobs, due })
    }

    /// `found` is closed without a value if there is nothing to restore.
    pub(super) fn begin(&self, search: &Arc<Search>, found: Sender<Restoring>) {
        let _ = self.jobs.send(Job { search: Arc::downgrade(search), found });
    }

    pub(super) fn is_overdue(&self) -> bool {
        self.due.0.lock().is_some_and(|due| Instant::now() > due)
    }
}

/// What is left to read of an entry once it has been offered.
struct Rest {
    entry: EntryReader,
    path: PathBuf,
    blocks: Sender<io::Result<MmapMut>>,
}

struct Thread {
    catalogue: Arc<Catalogue>,
    writer: Writer,
    due: Arc<Due>,
}

impl Thread {
    fn serve(&self, job: Job) {
        let mut rest = None;
        for path in self.candidates(&job).unwrap_or_default() {
            match self.offer(&job, &path) {
                Ok(offered) => {
                    rest = offered;
                    break;
                }
                Err(error) => self.catalogue.note_if_damaged(&path, &error),
            }
        }
        self.have_damage_removed();
        // An offer that the host never takes lives as long as either end of its channel.
        drop(job);
        if let Some(rest) = rest {
            self.stream(rest);
            self.have_damage_removed();
        }
    }

    fn have_damage_removed(&self) {
        if !self.catalogue.damaged.lock().is_empty() {
            self.writer.tidy();
        }
    }

    /// The best first.
    fn candidates(&self, job: &Job) -> Option<Vec<PathBuf>> {
        let search = job.search.upgrade()?;
        let is_better = |stored: &Prompt| search.is_served_by(stored);
        // Otherwise the disk's speed would decide where the request starts from.
        self.writer.wait_for(Instant::now() + REQUEST_PATIENCE, is_better);

        self.due.start();
        let mut candidates = Vec::new();
        for entry in self.catalogue.list(|| self.due.extend(TIME_FOR_A_HEADER)).ok()? {
            if let Some(stored) = entry.prompt.filter(|stored| is_better(stored)) {
                candidates.push((stored.spares(&search.request), entry.file.path));
            }
        }
        // Of equals, the one used last ends up last. It is what a server that never stopped would hold.
        candidates.sort_by_key(|(spared, _)| *spared);
        Some(candidates.into_iter().rev().map(|(_, path)| path).collect())
    }

    fn next_block(&self, entry: &mut EntryReader) -> io::Result<Option<MmapMut>> {
        let block = entry.next_block()?;
        self.due.extend(TIME_FOR_A_BLOCK);
        Ok(block)
    }

    /// It fails only while another entry could still be offered instead.
    fn offer(&self, job: &Job, path: &Path) -> io::Result<Option<Rest>> {
        let is_wanted = || job.search.strong_count() > 0;
        let mut entry = EntryReader::open(path)?;
        let Some(search) = job.search.upgrade() else { return Ok(None) };
        // Another process may have replaced it since its header was read.
        if !search.is_served_by(&entry.header.prompt) {
            return Err(io::ErrorKind::NotFound.into());
        }
        let spared = entry.header.prompt.spares(&search.request);
        let held_blocks = search.most_held_bytes.div_ceil(BLOCK_BYTES as u64) as usize;
        let is_read_twice = search.checks_first && entry.header.state_bytes > search.most_held_bytes;
        drop(search);

        if is_read_twice {
            while is_wanted() && self.next_block(&mut entry)?.is_some() {}
            entry = entry.rewound()?;
        }
        let (blocks, queue) = channel::bounded(held_blocks);
        while is_wanted() && !blocks.is_full() {
            let Some(block) = self.next_block(&mut entry)? else { break };
            let _ = blocks.send(Ok(block));
        }
        self.due.stop();
        let is_taken = job.found.send(Restoring::new(&entry.header, path, spared, queue)).is_ok();
        Ok(is_taken.then(|| Rest { entry, path: path.to_owned(), blocks }))
    }

    fn stream(&self, Rest { mut entry, path, blocks }: Rest) {
        loop {
            self.due.start();
            let next = entry.next_block().inspect_err(|error| self.catalogue.note_if_damaged(&path, error));
            self.due.stop();
            let Some(block) = next.transpose() else { return };
            let has_failed = block.is_err();
            if blocks.send(block).is_err() || has_failed {
                return;
            }
        }
    }
}
