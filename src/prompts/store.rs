//! What the host holds: it saves or restores one state at a time, as a stream. No call touches the directory's disk itself.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam::channel::{self, Receiver, RecvTimeoutError};
use parking_lot::Mutex;

use super::catalogue::Catalogue;
use super::entry::{Header, MAX_LABEL_BYTES, MAX_STATE_BYTES, Version};
use super::folder::Folder;
use super::patience::{Occasion, Patience};
use super::prompt::{MIN_TOKENS, Prompt};
use super::reader::{Reader, Search};
use super::restoring::Restoring;
use super::saving::Saving;
use super::stats::PromptStats;
use super::writer::Writer;
use super::{identity, upkeep};
use crate::MIB;
use crate::error::{Code, Error, Result};
use crate::os;
use crate::telemetry::{Log, LogScope};

const MOST_DEFAULT_CAP: u64 = 16384 * MIB;
/// Blocks that wait for the disk, or for the host, take at most one part in this many of the memory available, within
/// these bounds.
const WAITING_SHARE: u64 = 4;
const LEAST_WAITING_BYTES: u64 = 4 * MIB;
const MOST_WAITING_BYTES: u64 = 1024 * MIB;
/// How often a host that waits for a look-up sees whether the disk has become overdue.
const LOOKUP_POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Default)]
pub(crate) struct Limits {
    /// For every model in the directory.
    pub cap: Option<u64>,
    pub max_age: Option<Duration>,
}

#[derive(Default)]
enum Transfer {
    #[default]
    None,
    Saving(Saving),
    Restoring(Box<Restoring>),
}

enum Outcome {
    /// The reader stops once it finds the search gone.
    Awaited {
        _search: Arc<Search>,
        found: Receiver<Restoring>,
    },
    Found(Box<Restoring>),
    Miss,
}

struct Lookup {
    request: Prompt,
    outcome: Outcome,
}

pub(crate) struct PromptStore {
    catalogue: Arc<Catalogue>,
    pub(super) writer: Writer,
    reader: Reader,
    label: String,
    paths: Vec<PathBuf>,
    are_files_unchanged: OnceLock<bool>,
    patience: Patience,
    transfer: Mutex<Transfer>,
    lookup: Mutex<Option<Lookup>>,
    has_given_up_at_close: AtomicBool,
    pub(super) available_memory: fn() -> u64,
    _log_scope: LogScope,
}

impl PromptStore {
    /// `paths` are all the files that a state depends on, the model's first.
    pub(crate) fn open(directory: &Path, limits: Limits, paths: &[PathBuf], log: Log) -> Result<Self> {
        let first = paths.first().ok_or_else(|| Error::invalid("a model needs at least one file"))?;
        let mut label = first.display().to_string();
        label.truncate(label.floor_char_boundary(MAX_LABEL_BYTES));
        let model = identity::of_model(paths)?;

        let log_scope = LogScope::new(log);
        let cap = limits.cap.unwrap_or(MOST_DEFAULT_CAP);
        let catalogue =
            Arc::new(Catalogue::new(Folder::within(directory), model, cap, limits.max_age, log_scope.lend()));
        let writer = Writer::start(catalogue.clone())?;
        let root = catalogue.folder.root.display();
        match writer.prepare(limits.cap.is_some()) {
            Some(Err(error)) => return Err(Error::new(Code::Io, format!("cannot keep prompts in {root}: {error}"))),
            Some(Ok(())) => {}
            None => catalogue.log.warn(&format!("the disk of {root} does not answer, so prompts wait until it does")),
        }
        Ok(Self {
            reader: Reader::start(catalogue.clone(), writer.clone())?,
            writer,
            catalogue,
            label,
            paths: paths.to_vec(),
            are_files_unchanged: OnceLock::new(),
            patience: Patience::default(),
            transfer: Mutex::default(),
            lookup: Mutex::default(),
            has_given_up_at_close: AtomicBool::new(false),
            available_memory: os::available_memory,
            _log_scope: log_scope,
        })
    }

    /// The host loads its files between `open` and the first transfer. If they are alike at both, it has loaded those.
    fn has_loaded_its_files(&self) -> bool {
        *self.are_files_unchanged.get_or_init(|| {
            let is_alike = identity::of_model(&self.paths).is_ok_and(|now| now == self.catalogue.model);
            if !is_alike {
                self.catalogue.log.warn("a file has changed since the start, so no prompts are kept or restored");
            }
            is_alike
        })
    }

    fn most_waiting_bytes(&self, waiting_now: u64) -> u64 {
        let share = (self.available_memory)().saturating_add(waiting_now) / WAITING_SHARE;
        share.clamp(LEAST_WAITING_BYTES, MOST_WAITING_BYTES)
    }

    /// Returns whether `write` should be given the state. If the host may not wait, all of it must fit in memory.
    pub(crate) fn begin_save(&self, prompt: Prompt, state_bytes: u64, occasion: &Occasion) -> Result<bool> {
        self.end();
        if !(1..=MAX_STATE_BYTES).contains(&state_bytes) {
            let message = format!("the state has {state_bytes} bytes: the limit is 1 to {MAX_STATE_BYTES}");
            return Err(Error::new(Code::Limit, message));
        }
        if prompt.tokens.len() < MIN_TOKENS || !self.has_loaded_its_files() {
            return Ok(false);
        }
        let Catalogue { folder, model, .. } = &*self.catalogue;
        let header = Header { version: Version::Two, model: *model, label: self.label.clone(), prompt, state_bytes };
        let needed = folder.total(&[]) + folder.charge(header.file_bytes());
        if needed > self.catalogue.cap() {
            upkeep::warn_of_cap(&self.catalogue, &header, needed, "");
            return Ok(false);
        }
        let waiting = self.writer.waiting_bytes();
        let most_waiting = self.most_waiting_bytes(waiting);
        let deadline = self.patience.deadline(occasion, &header.prompt);
        if deadline.is_none() && waiting + state_bytes > most_waiting {
            self.catalogue.stats.lock().skipped += 1;
            return Err(Error::new(Code::Busy, "there is no memory for a copy of the state"));
        }
        let saving = self.writer.begin(header, most_waiting, deadline.unwrap_or_else(Instant::now));
        *self.transfer.lock() = Transfer::Saving(saving);
        Ok(true)
    }

    /// Returns how many bytes it took: fewer than all if the disk is behind, so that the host can look for work.
    pub(crate) fn write(&self, bytes: &[u8]) -> Result<usize> {
        let Transfer::Saving(saving) = &mut *self.transfer.lock() else {
            return Err(Error::invalid("no state is being saved"));
        };
        saving.write(bytes)
    }

    /// Starts to find and read the entry that spares `request` the most, if that is well more than `held` does.
    pub(crate) fn look_ahead(&self, request: Prompt, held: Option<&Prompt>, are_others_running: bool) {
        let spared_already = held.map_or(0, |held| held.spares(&request));
        let mut outcome = Outcome::Miss;
        if self.has_loaded_its_files() {
            self.catalogue.stats.lock().lookups += 1;
            if request.may_gain(spared_already) {
                outcome = self.ask_reader(Search {
                    request: request.clone(),
                    spared_already,
                    most_held_bytes: self.most_waiting_bytes(0),
                    checks_first: are_others_running || spared_already >= MIN_TOKENS,
                });
            }
        }
        *self.lookup.lock() = Some(Lookup { request, outcome });
    }

    fn ask_reader(&self, search: Search) -> Outcome {
        if self.reader.is_overdue() {
            return self.give_up_on_disk();
        }
        let search = Arc::new(search);
        let (sender, found) = channel::bounded(1);
        self.reader.begin(&search, sender);
        Outcome::Awaited { _search: search, found }
    }

    fn give_up_on_disk(&self) -> Outcome {
        self.catalogue.stats.lock().timeouts += 1;
        let root = self.catalogue.folder.root.display();
        self.catalogue.log.warn(&format!("the disk of {root} is too slow, so a prompt is computed afresh"));
        Outcome::Miss
    }

    /// Returns whether the look-up, if there is one, has ended.
    pub(crate) fn await_lookup(&self, longest: Duration) -> bool {
        let started = Instant::now();
        let mut lookup = self.lookup.lock();
        while let Some(Lookup { outcome, .. }) = &mut *lookup
            && let Outcome::Awaited { found, .. } = outcome
        {
            match found.recv_timeout(longest.saturating_sub(started.elapsed()).min(LOOKUP_POLL)) {
                Ok(restoring) => *outcome = Outcome::Found(Box::new(restoring)),
                Err(RecvTimeoutError::Disconnected) => *outcome = Outcome::Miss,
                Err(RecvTimeoutError::Timeout) if self.reader.is_overdue() => *outcome = self.give_up_on_disk(),
                Err(RecvTimeoutError::Timeout) if started.elapsed() >= longest => return false,
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
        true
    }

    pub(crate) fn stop_looking(&self) {
        *self.lookup.lock() = None;
    }

    /// As `look_ahead`, or takes up the one for this request, for `read` to give its state. Returns its tokens.
    pub(crate) fn begin_restore(&self, request: &Prompt, held: Option<&Prompt>) -> Option<Vec<i32>> {
        self.end();
        let has_looked_ahead = self.lookup.lock().as_ref().is_some_and(|lookup| lookup.request == *request);
        if !has_looked_ahead {
            self.look_ahead(request.clone(), held, false);
        }
        self.await_lookup(Duration::MAX);
        let Outcome::Found(mut restoring) = self.lookup.lock().take()?.outcome else { return None };
        let tokens = std::mem::take(&mut restoring.tokens);
        *self.transfer.lock() = Transfer::Restoring(restoring);
        Some(tokens)
    }

    /// Fills `bytes` with the next of the state. A failure ends the transfer.
    pub(crate) fn read(&self, bytes: &mut [u8]) -> Result<()> {
        let mut transfer = self.transfer.lock();
        let Transfer::Restoring(restoring) = &mut *transfer else {
            return Err(Error::invalid("no state is being restored"));
        };
        if bytes.len() as u64 > restoring.remaining {
            return Err(Error::invalid("the stored state is shorter than what is asked for"));
        }
        let Err(error) = restoring.read(bytes) else { return Ok(()) };
        let message = format!("cannot read {}: {error}", restoring.path.display());
        *transfer = Transfer::None;
        Err(Error::new(Code::Io, message))
    }

    /// Ends the transfer, if there is one. Returns whether every byte of it has been passed.
    pub(crate) fn end(&self) -> bool {
        let transfer = std::mem::take(&mut *self.transfer.lock());
        match transfer {
            Transfer::None => false,
            Transfer::Saving(saving) => self.end_save(&saving),
            Transfer::Restoring(restoring) => self.end_restore(*restoring),
        }
    }

    fn end_save(&self, saving: &Saving) -> bool {
        if saving.remaining > 0 && !saving.is_refused {
            self.catalogue.stats.lock().skipped += 1;
            self.has_given_up_at_close.fetch_or(self.patience.is_closing(), Relaxed);
        }
        saving.remaining == 0
    }

    fn end_restore(&self, restoring: Restoring) -> bool {
        let is_whole = restoring.remaining == 0;
        let mut stats = self.catalogue.stats.lock();
        stats.bytes_read += restoring.state_bytes - restoring.remaining;
        if is_whole {
            stats.hits += 1;
            stats.tokens_restored += restoring.spared as u64;
            self.writer.mark_used(restoring.path);
        }
        is_whole
    }

    /// Removes every turn and edit of the conversation that `prompt` is from.
    pub(crate) fn erase(&self, prompt: Prompt) -> Result<()> {
        let root = self.catalogue.folder.root.display();
        match self.writer.erase(prompt) {
            Some(outcome) => {
                outcome.map_err(|error| Error::new(Code::Io, format!("cannot erase from {root}: {error}")))
            }
            None => {
                Err(Error::new(Code::Stalled, format!("the disk of {root} is behind, and will erase it once it can")))
            }
        }
    }

    pub(crate) fn stats(&self) -> PromptStats {
        let pending = self.writer.waiting_prompts() as u64;
        let pending_bytes = self.writer.waiting_bytes();
        PromptStats { pending, pending_bytes, ..*self.catalogue.stats.lock() }
    }
}

impl Drop for PromptStore {
    /// A writer that needs longer carries on for as long as the process does.
    fn drop(&mut self) {
        self.end();
        self.stop_looking();
        self.writer.wait_for_all(self.patience.closing_deadline());
        if self.writer.waiting_prompts() > 0 || self.has_given_up_at_close.load(Relaxed) {
            let root = self.catalogue.folder.root.display();
            let outcome = "so a conversation's last turn is not kept. The turn before it is";
            self.catalogue.log.warn(&format!("the disk of {root} is too slow for a stop, {outcome}"));
        }
    }
}
