//! The thread that writes entries, and the bounded queue of blocks on their way to it.

use std::collections::VecDeque;
use std::fs;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::channel::{self, Receiver, Sender};
use memmap2::MmapMut;
use parking_lot::{Condvar, Mutex};

use super::catalogue::{Catalogue, Listed};
use super::entry::{BLOCK_BYTES, EntryWriter, Header};
use super::folder;
use super::prompt::Prompt;
use crate::error::{Code, Error, Result};
use crate::os;

/// Pages that wait in the OS are memory too, and an exit would have to wait for them.
const BLOCKS_BETWEEN_FLUSHES: usize = 32;
/// The longest that one call waits for room.
const ROOM_WAIT: Duration = Duration::from_millis(5);

#[derive(Default)]
struct Waiting {
    /// In the order of writing.
    headers: VecDeque<Arc<Header>>,
    bytes: u64,
}

#[derive(Default)]
struct Backlog {
    waiting: Mutex<Waiting>,
    shrunk: Condvar,
}

impl Backlog {
    /// Returns whether it came true in time.
    fn wait_until(&self, deadline: Instant, is_true: impl Fn(&Waiting) -> bool) -> bool {
        let mut waiting = self.waiting.lock();
        self.shrunk.wait_while_until(&mut waiting, |waiting| !is_true(waiting), deadline);
        is_true(&waiting)
    }
}

/// It counts in the backlog for as long as it lives. It is mapped, so that the OS has the memory back at once.
struct Block {
    memory: MmapMut,
    filled: usize,
    backlog: Arc<Backlog>,
}

impl Block {
    fn new(bytes: usize, backlog: &Arc<Backlog>) -> Result<Self> {
        let memory = MmapMut::map_anon(bytes).map_err(|error| Error::new(Code::OutOfMemory, error.to_string()))?;
        backlog.waiting.lock().bytes += bytes as u64;
        Ok(Self { memory, filled: 0, backlog: backlog.clone() })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.backlog.waiting.lock().bytes -= self.memory.len() as u64;
        self.backlog.shrunk.notify_all();
    }
}

struct Job {
    header: Arc<Header>,
    blocks: Receiver<Block>,
}

/// The host's end of one entry. If it is dropped before the last byte, nothing is stored.
pub(super) struct Saving {
    blocks: Sender<Block>,
    backlog: Arc<Backlog>,
    most_waiting_bytes: u64,
    deadline: Instant,
    open_block: Option<Block>,
    pub remaining: u64,
}

impl Saving {
    /// Returns how many bytes it took, which is fewer than all if the writer has made no room yet.
    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        if bytes.len() as u64 > self.remaining {
            return Err(Error::invalid("the state is longer than was stated"));
        }
        let mut taken = 0;
        while taken < bytes.len() {
            let Some(mut block) = self.block_with_room()? else { break };
            let count = (block.memory.len() - block.filled).min(bytes.len() - taken);
            block.memory[block.filled..][..count].copy_from_slice(&bytes[taken..][..count]);
            block.filled += count;
            if block.filled < block.memory.len() {
                self.open_block = Some(block);
            } else if self.blocks.send(block).is_err() {
                return Err(Error::new(Code::Io, "the prompt could not be written"));
            }
            taken += count;
            self.remaining -= count as u64;
        }
        Ok(taken)
    }

    fn block_with_room(&mut self) -> Result<Option<Block>> {
        if self.open_block.is_some() {
            return Ok(self.open_block.take());
        }
        let bytes = self.remaining.min(BLOCK_BYTES as u64);
        let has_room = |waiting: &Waiting| waiting.bytes + bytes <= self.most_waiting_bytes;
        if self.backlog.wait_until(Instant::now() + ROOM_WAIT, has_room) {
            return Block::new(bytes as usize, &self.backlog).map(Some);
        }
        if Instant::now() >= self.deadline {
            return Err(Error::new(Code::Stalled, "the disk is too slow for the time that there is"));
        }
        Ok(None)
    }
}

/// Once it is dropped, the thread writes what is waiting and ends.
pub(super) struct Writer {
    jobs: Sender<Job>,
    backlog: Arc<Backlog>,
}

impl Writer {
    pub(super) fn start(catalogue: Arc<Catalogue>) -> Result<Self> {
        let (jobs, queue) = channel::unbounded();
        let backlog = Arc::<Backlog>::default();
        let shared = backlog.clone();
        let thread = std::thread::Builder::new().name("expert-prompts".to_owned());
        let started = thread.spawn(move || serve(&catalogue, &queue, &shared));
        started.map_err(|error| Error::new(Code::OutOfMemory, format!("cannot start a thread: {error}")))?;
        Ok(Self { jobs, backlog })
    }

    pub(super) fn begin(&self, header: Header, most_waiting_bytes: u64, deadline: Instant) -> Result<Saving> {
        let remaining = header.state_bytes;
        let header = Arc::new(header);
        let (sender, blocks) = channel::unbounded();
        self.backlog.waiting.lock().headers.push_back(header.clone());
        self.jobs.send(Job { header, blocks }).map_err(|_| Error::after_panic())?;
        let backlog = self.backlog.clone();
        Ok(Saving { blocks: sender, backlog, most_waiting_bytes, deadline, open_block: None, remaining })
    }

    pub(super) fn waiting_prompts(&self) -> usize {
        self.backlog.waiting.lock().headers.len()
    }

    pub(super) fn waiting_bytes(&self) -> u64 {
        self.backlog.waiting.lock().bytes
    }

    /// Until no prompt that is `wanted` is still to be written, or until `deadline`.
    pub(super) fn wait_for(&self, deadline: Instant, wanted: impl Fn(&Prompt) -> bool) {
        self.backlog.wait_until(deadline, |waiting| !waiting.headers.iter().any(|header| wanted(&header.prompt)));
    }
}

fn serve(catalogue: &Catalogue, jobs: &Receiver<Job>, backlog: &Backlog) {
    let mut is_failing = false;
    for job in jobs {
        let outcome = catch_unwind(AssertUnwindSafe(|| store(catalogue, &job)));
        let outcome = outcome.unwrap_or_else(|panic| Err(io::Error::other(Error::from_panic(&*panic))));
        drop(job);
        if let Err(error) = &outcome {
            catalogue.stats.lock().failed_writes += 1;
            if !is_failing {
                catalogue.log.warn(&format!("cannot keep a prompt in {}: {error}", catalogue.folder.root.display()));
            }
        }
        is_failing = outcome.is_err();
        let _ = catalogue.count();
        backlog.waiting.lock().headers.pop_front();
        backlog.shrunk.notify_all();
    }
}

fn store(catalogue: &Catalogue, job: &Job) -> io::Result<()> {
    let folder = &catalogue.folder;
    let prompt = &job.header.prompt;
    os::make_private_folder(&folder.root)?;
    let _lock = folder.lock()?;
    os::remove_if_there(&folder.incoming())?;

    let mut listed = catalogue.list()?;
    let is = |entry: &Listed, relation: fn(&Prompt, &Prompt) -> bool| {
        entry.prompt.as_ref().is_some_and(|stored| relation(stored, prompt))
    };
    // Earlier turns go first, so that one long conversation does not push out all the others.
    listed.sort_by_cached_key(|entry| !is(entry, Prompt::is_mostly_within));
    let outgrown = listed.iter().filter(|entry| is(entry, Prompt::is_start_of));
    let outgrown: Vec<_> = outgrown.map(|entry| entry.file.path.clone()).collect();
    let files: Vec<_> = listed.into_iter().map(|entry| entry.file).collect();
    catalogue.evict(&files, Some(folder.charge(job.header.file_bytes())))?;

    let is_whole = write_incoming(catalogue, job);
    if !matches!(is_whole, Ok(true)) {
        os::remove_if_there(&folder.incoming())?;
        return is_whole.map(drop);
    }
    let path = folder.root.join(job.header.file_name());
    folder::mark_used(&folder.incoming());
    fs::rename(folder.incoming(), &path)?;
    catalogue.forget(&path);
    let _ = os::drop_from_page_cache(&path);
    for old in outgrown.iter().filter(|old| **old != path) {
        os::remove_if_there(old)?;
    }
    let mut stats = catalogue.stats.lock();
    stats.writes += 1;
    stats.bytes_written += job.header.file_bytes();
    Ok(())
}

/// Returns whether the host gave all of the state.
fn write_incoming(catalogue: &Catalogue, job: &Job) -> io::Result<bool> {
    let path = catalogue.folder.incoming();
    let mut entry = EntryWriter::new(os::private_file().create_new(true).open(&path)?, &job.header)?;
    for number in 1..=job.header.state_bytes.div_ceil(BLOCK_BYTES as u64) as usize {
        let Ok(block) = job.blocks.recv() else { return Ok(false) };
        entry.write_block(&block.memory)?;
        if number.is_multiple_of(BLOCKS_BETWEEN_FLUSHES) {
            let _ = os::drop_from_page_cache(&path);
        }
    }
    Ok(true)
}
