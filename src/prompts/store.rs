//! What the host holds: it saves or restores one state at a time, as a stream, so that neither needs a whole copy.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;

use super::catalogue::Catalogue;
use super::entry::{EntryReader, Header, MAX_LABEL_BYTES, MAX_STATE_BYTES};
use super::folder::{self, Folder};
use super::identity;
use super::patience::{Occasion, Patience, REQUEST_PATIENCE};
use super::prompt::{MIN_TOKENS, Prompt};
use super::stats::PromptStats;
use super::writer::{Saving, Writer};
use crate::MIB;
use crate::error::{Code, Error, Result};
use crate::os;
use crate::telemetry::{Log, LogScope};

const MOST_DEFAULT_CAP: u64 = 16384 * MIB;
/// Blocks that wait for the disk take at most one part in this many of the memory available, within these bounds.
const WAITING_SHARE: u64 = 4;
const LEAST_WAITING_BYTES: u64 = 4 * MIB;
const MOST_WAITING_BYTES: u64 = 1024 * MIB;

struct Restoring {
    reader: EntryReader,
    path: PathBuf,
    spared: usize,
}

#[derive(Default)]
enum Transfer {
    #[default]
    None,
    Saving(Saving),
    Restoring(Box<Restoring>),
}

pub(crate) struct PromptStore {
    catalogue: Arc<Catalogue>,
    writer: Writer,
    label: String,
    paths: Vec<PathBuf>,
    are_files_unchanged: OnceLock<bool>,
    patience: Patience,
    transfer: Mutex<Transfer>,
    pub(super) available_memory: fn() -> u64,
    _log_scope: LogScope,
}

/// A disk that cannot be written to now is no mistake of the user's, and each write tries it again.
fn prepare(directory: &Path, log: &Log) -> Result<Folder> {
    let made = std::fs::create_dir_all(directory);
    let folder = Folder::within(directory);
    let Err(error) = made.and_then(|()| os::make_private_folder(&folder.root)) else { return Ok(folder) };
    let message = format!("cannot keep prompts in {}: {error}", folder.root.display());
    use io::ErrorKind::{QuotaExceeded, ReadOnlyFilesystem, StorageFull};
    if !matches!(error.kind(), QuotaExceeded | ReadOnlyFilesystem | StorageFull) {
        return Err(Error::new(Code::Io, message));
    }
    log.warn(&message);
    Ok(folder)
}

impl PromptStore {
    /// `paths` are all the files that a state depends on, the model's first.
    pub(crate) fn open(directory: &Path, cap: Option<u64>, paths: &[PathBuf], log: Log) -> Result<Self> {
        let first = paths.first().ok_or_else(|| Error::invalid("a model needs at least one file"))?;
        let mut label = first.display().to_string();
        label.truncate(label.floor_char_boundary(MAX_LABEL_BYTES));
        let model = identity::of_files(paths)?;

        let log_scope = LogScope::new(log);
        let log = log_scope.lend();
        let folder = prepare(directory, &log)?;
        let _ = folder.remove_leftover();
        let files = folder.files().unwrap_or_default();
        let free = fs4::available_space(directory).unwrap_or(0);
        let cap = cap.unwrap_or(MOST_DEFAULT_CAP.min(folder.total(&files) + free / 2));
        log.info(&format!("prompts are kept in {}, up to {} MiB", folder.root.display(), cap / MIB));

        let catalogue = Arc::new(Catalogue::new(folder, model, cap, log));
        if let Err(error) = catalogue.evict(&files, None).and_then(|()| catalogue.count()) {
            catalogue.log.warn(&format!("cannot hold {} to its cap: {error}", directory.display()));
        }
        Ok(Self {
            writer: Writer::start(catalogue.clone())?,
            catalogue,
            label,
            paths: paths.to_vec(),
            are_files_unchanged: OnceLock::new(),
            patience: Patience::default(),
            transfer: Mutex::default(),
            available_memory: os::available_memory,
            _log_scope: log_scope,
        })
    }

    /// The host loads its files between `open` and the first transfer. If they are alike at both, it has loaded those.
    fn has_loaded_its_files(&self) -> bool {
        *self.are_files_unchanged.get_or_init(|| {
            let is_alike = identity::of_files(&self.paths).is_ok_and(|now| now == self.catalogue.model);
            if !is_alike {
                self.catalogue.log.warn("a file has changed since the start, so no prompts are kept or restored");
            }
            is_alike
        })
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
        let header = Header { model: self.catalogue.model, label: self.label.clone(), prompt, state_bytes };
        if !self.is_within_cap(&header) {
            self.catalogue.stats.lock().skipped += 1;
            return Ok(false);
        }
        let waiting = self.writer.waiting_bytes();
        let share = (self.available_memory)().saturating_add(waiting) / WAITING_SHARE;
        let most_waiting = share.clamp(LEAST_WAITING_BYTES, MOST_WAITING_BYTES);
        let deadline = self.patience.deadline(occasion, &header.prompt);
        if deadline.is_none() && waiting + state_bytes > most_waiting {
            self.catalogue.stats.lock().skipped += 1;
            return Err(Error::new(Code::Busy, "there is no memory for a copy of the state"));
        }
        let saving = self.writer.begin(header, most_waiting, deadline.unwrap_or_else(Instant::now))?;
        *self.transfer.lock() = Transfer::Saving(saving);
        Ok(true)
    }

    fn is_within_cap(&self, header: &Header) -> bool {
        let Catalogue { folder, cap, log, .. } = &*self.catalogue;
        let needed = folder.total(&[]) + folder.charge(header.file_bytes());
        if needed > *cap {
            let tokens = header.prompt.tokens.len();
            let mib = needed.div_ceil(MIB);
            log.warn(&format!("a prompt of {tokens} tokens is not kept, as it needs a cap of {mib} MiB"));
        }
        needed <= *cap
    }

    /// Returns how many bytes it took: fewer than all if the disk is behind, so that the host can look for work.
    pub(crate) fn write(&self, bytes: &[u8]) -> Result<usize> {
        let Transfer::Saving(saving) = &mut *self.transfer.lock() else {
            return Err(Error::invalid("no state is being saved"));
        };
        saving.write(bytes)
    }

    /// Finds the entry that spares `request` the most, if that is well more than `held` does, for `read` to give its
    /// state. Returns its tokens.
    pub(crate) fn begin_restore(&self, request: &Prompt, held: Option<&Prompt>) -> Option<Vec<i32>> {
        self.end();
        if !self.has_loaded_its_files() {
            return None;
        }
        self.catalogue.stats.lock().lookups += 1;
        let spared_already = held.map_or(0, |held| held.spares(request));
        let is_better = |prompt: &Prompt| prompt.repays_reading(request, spared_already);
        // Otherwise the disk's speed would decide where the request starts from.
        self.writer.wait_for(Instant::now() + REQUEST_PATIENCE, is_better);

        let mut candidates = Vec::new();
        for entry in self.catalogue.list().ok()? {
            if let Some(prompt) = entry.prompt.filter(|prompt| is_better(prompt)) {
                candidates.push((prompt.spares(request), entry.file.path));
            }
        }
        // Of equals, the one used last ends up last. It is what a server that never stopped would hold.
        candidates.sort_by_key(|(spared, _)| *spared);
        for (_, path) in candidates.into_iter().rev() {
            // Another process may have replaced it since its header was read.
            let Some(reader) = self.catalogue.open(&path).filter(|reader| is_better(&reader.header.prompt)) else {
                continue;
            };
            let tokens = reader.header.prompt.tokens.clone();
            let spared = reader.header.prompt.spares(request);
            *self.transfer.lock() = Transfer::Restoring(Box::new(Restoring { reader, path, spared }));
            return Some(tokens);
        }
        None
    }

    /// Fills `bytes` with the next of the state. A failure ends the transfer.
    pub(crate) fn read(&self, bytes: &mut [u8]) -> Result<()> {
        let mut transfer = self.transfer.lock();
        let Transfer::Restoring(restoring) = &mut *transfer else {
            return Err(Error::invalid("no state is being restored"));
        };
        let Restoring { reader, path, .. } = &mut **restoring;
        if bytes.len() as u64 > reader.remaining() {
            return Err(Error::invalid("the stored state is shorter than what is asked for"));
        }
        let Err(error) = reader.read_exact(bytes) else { return Ok(()) };
        self.catalogue.drop_if_damaged(path, &error);
        let message = format!("cannot read {}: {error}", path.display());
        *transfer = Transfer::None;
        Err(Error::new(Code::Io, message))
    }

    /// Ends the transfer, if there is one. Returns whether every byte of it has been passed.
    pub(crate) fn end(&self) -> bool {
        let transfer = std::mem::take(&mut *self.transfer.lock());
        match transfer {
            Transfer::None => false,
            Transfer::Saving(saving) => {
                self.catalogue.stats.lock().skipped += u64::from(saving.remaining > 0);
                saving.remaining == 0
            }
            Transfer::Restoring(restoring) => self.end_restore(&restoring),
        }
    }

    fn end_restore(&self, Restoring { reader, path, spared }: &Restoring) -> bool {
        let _ = os::drop_from_page_cache(path);
        let is_whole = reader.remaining() == 0;
        if is_whole {
            folder::mark_used(path);
        }
        let mut stats = self.catalogue.stats.lock();
        stats.bytes_read += reader.header.state_bytes - reader.remaining();
        if is_whole {
            stats.hits += 1;
            stats.tokens_restored += *spared as u64;
        }
        is_whole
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
        self.writer.wait_for(self.patience.closing_deadline(), |_| true);
    }
}
