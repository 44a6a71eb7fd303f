//! One model's entries as the folder has them now. Other processes add and remove some at any time.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::entry::{self, EntryReader};
use super::folder::{Folder, StoredFile};
use super::identity::Digest;
use super::prompt::Prompt;
use super::stats::PromptStats;
use crate::os;
use crate::telemetry::Log;

pub(super) struct Listed {
    pub file: StoredFile,
    /// `None` for another model's, or one that cannot be read.
    pub prompt: Option<Arc<Prompt>>,
}

pub(super) struct Catalogue {
    pub folder: Folder,
    pub model: Digest,
    pub cap: u64,
    pub log: Log,
    pub stats: Mutex<PromptStats>,
    /// A name stands for its tokens, so each header is read once.
    known: Mutex<HashMap<PathBuf, Arc<Prompt>>>,
}

impl Catalogue {
    pub(super) fn new(folder: Folder, model: Digest, cap: u64, log: Log) -> Self {
        let stats = Mutex::new(PromptStats { budget_bytes: cap, ..PromptStats::default() });
        Self { folder, model, cap, log, stats, known: Mutex::default() }
    }

    /// The least recently used first.
    pub(super) fn list(&self) -> io::Result<Vec<Listed>> {
        // Since the start, the folder may have been removed, and made again by someone else.
        os::make_private_folder(&self.folder.root)?;
        let files = self.count()?;
        let model = hex::encode(self.model);
        let mut known = self.known.lock();
        let mut before = std::mem::take(&mut *known);
        let mut listed = Vec::new();
        for file in files {
            let mut prompt = before.remove(&file.path);
            if prompt.is_none() && file.model == model {
                prompt = self.open(&file.path).map(|reader| Arc::new(reader.header.prompt));
            }
            if let Some(prompt) = &prompt {
                known.insert(file.path.clone(), prompt.clone());
            }
            listed.push(Listed { file, prompt });
        }
        self.stats.lock().index_bytes = known.values().map(|prompt| prompt.memory_bytes()).sum();
        Ok(listed)
    }

    /// Lists the folder, and brings the counters of what it holds up to date.
    pub(super) fn count(&self) -> io::Result<Vec<StoredFile>> {
        let files = self.folder.files()?;
        let mut stats = self.stats.lock();
        stats.used_bytes = self.folder.total(&files);
        stats.entries = files.len() as u64;
        Ok(files)
    }

    /// For a name that has just been given a new state, whose spans may differ.
    pub(super) fn forget(&self, path: &Path) {
        self.known.lock().remove(path);
    }

    pub(super) fn open(&self, path: &Path) -> Option<EntryReader> {
        EntryReader::open(path).inspect_err(|error| self.drop_if_damaged(path, error)).ok()
    }

    pub(super) fn drop_if_damaged(&self, path: &Path, error: &io::Error) {
        if entry::is_damage(error) && os::remove_if_there(path).is_ok() {
            self.stats.lock().corrupt += 1;
            self.log.warn(&format!("removed the damaged prompt {}: {error}", path.display()));
        }
    }

    pub(super) fn evict(&self, files: &[StoredFile], charge: Option<u64>) -> io::Result<()> {
        let evicted = self.folder.evict(files, charge, self.cap)?;
        self.stats.lock().evictions += evicted as u64;
        Ok(())
    }
}
