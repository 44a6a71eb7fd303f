//! One model's entries as the folder has them now. Other processes add and remove some at any time.
//!
//! Nothing here writes to the disk, so that a look-up gets through while the writer is stuck.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::entry::{self, EntryReader, Version};
use super::folder::{Folder, StoredFile};
use super::identity::Digest;
use super::prompt::Prompt;
use super::retention::Listed;
use super::stats::PromptStats;
use crate::os;
use crate::telemetry::Log;

pub(super) struct Catalogue {
    pub folder: Folder,
    pub model: Digest,
    /// How long an entry is kept after its last use.
    pub max_age: Option<Duration>,
    pub log: Log,
    /// Its `budget_bytes` is the cap.
    pub stats: Mutex<PromptStats>,
    /// For the writer to remove.
    pub damaged: Mutex<HashSet<PathBuf>>,
    /// A name stands for its tokens, so each header is read once.
    known: Mutex<HashMap<PathBuf, Arc<Prompt>>>,
}

impl Catalogue {
    pub(super) fn new(folder: Folder, model: Digest, cap: u64, max_age: Option<Duration>, log: Log) -> Self {
        let stats = Mutex::new(PromptStats { budget_bytes: cap, ..PromptStats::default() });
        Self { folder, model, max_age, log, stats, damaged: Mutex::default(), known: Mutex::default() }
    }

    pub(super) fn cap(&self) -> u64 {
        self.stats.lock().budget_bytes
    }

    pub(super) fn has_expired(&self, file: &StoredFile) -> bool {
        self.max_age.is_some_and(|max_age| file.age() > max_age)
    }

    /// In the folder's order. `note_header` hears of each header that had to be read.
    pub(super) fn list(&self, mut note_header: impl FnMut()) -> io::Result<Vec<Listed>> {
        // Since the start, the folder may have been removed, and made again by someone else.
        os::check_own_folder(&self.folder.root)?;
        let model = hex::encode(self.model);
        let mut listed = Vec::new();
        for file in self.count()? {
            let is_usable = file.model == model && file.version() == Version::Two && !self.has_expired(&file);
            let prompt = if is_usable { self.prompt_in(&file.path, &mut note_header) } else { None };
            listed.push(Listed { file, prompt });
        }
        let present: HashSet<&PathBuf> = listed.iter().map(|entry| &entry.file.path).collect();
        let mut known = self.known.lock();
        known.retain(|path, _| present.contains(path));
        self.stats.lock().index_bytes = known.values().map(|prompt| prompt.memory_bytes()).sum();
        drop(known);
        Ok(listed)
    }

    fn prompt_in(&self, path: &Path, note_header: &mut impl FnMut()) -> Option<Arc<Prompt>> {
        if self.damaged.lock().contains(path) {
            return None;
        }
        if let Some(prompt) = self.known.lock().get(path) {
            return Some(prompt.clone());
        }
        let opened = EntryReader::open(path).inspect_err(|error| self.note_if_damaged(path, error));
        note_header();
        let prompt = Arc::new(opened.ok()?.header.prompt);
        self.known.lock().insert(path.to_owned(), prompt.clone());
        Some(prompt)
    }

    /// Lists the folder, and brings the counters of what it holds up to date.
    pub(super) fn count(&self) -> io::Result<Vec<StoredFile>> {
        let files = self.folder.files()?;
        let mut stats = self.stats.lock();
        stats.used_bytes = self.folder.total(&files);
        stats.entries = files.len() as u64;
        Ok(files)
    }

    /// For a name that has been removed, or given a new state whose spans may differ.
    pub(super) fn forget(&self, path: &Path) {
        self.known.lock().remove(path);
        self.damaged.lock().remove(path);
    }

    pub(super) fn note_if_damaged(&self, path: &Path, error: &io::Error) {
        if entry::is_damage(error) && self.damaged.lock().insert(path.to_owned()) {
            self.stats.lock().corrupt += 1;
            self.log.warn(&format!("removing the damaged prompt {}: {error}", path.display()));
        }
    }
}
