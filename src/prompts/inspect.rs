//! Listing, checking and clearing stored prompts, with no model at hand. Servers may be using them meanwhile.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::entry::{self, EntryReader};
use super::folder::{Folder, StoredFile};
use crate::error::Result;
use crate::os;

const LOCK_PATIENCE: Duration = Duration::from_secs(60);

/// One conversation's stored turns.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct StoredConversation {
    /// It stays the same through the conversation's turns and edits.
    pub id: String,
    /// How many of its turns and edits are stored.
    pub entries: u64,
    /// In the longest.
    pub tokens: u64,
    /// What they count for against the cap.
    pub bytes: u64,
    /// Since one of them was last written or restored.
    pub unused_seconds: u64,
}

/// Which entries to clear. The default is all of them.
#[derive(Clone, Copy, Default)]
pub struct Selection<'a> {
    /// What their model's identity starts with.
    pub model: &'a str,
    /// What their conversation's id starts with.
    pub conversation: Option<&'a str>,
    /// The least time since their last use.
    pub age: Duration,
}

impl Selection<'_> {
    fn covers(&self, file: &StoredFile) -> bool {
        let is_in = |start| file.conversation.as_ref().is_some_and(|id| id.starts_with(start));
        file.model.starts_with(self.model) && self.conversation.is_none_or(is_in) && file.age() >= self.age
    }
}

/// One model's stored prompts. Nothing here tells what they say.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct PromptModel {
    /// What its entries' names start with.
    pub identity: String,
    /// The model's first file, unless no entry can be read.
    pub source: Option<String>,
    /// How many prompts are stored.
    pub entries: u64,
    /// The tokens in them all.
    pub tokens: u64,
    /// What they count for against the cap.
    pub bytes: u64,
    /// Entries of version 1, which are never restored, belong to none.
    pub conversations: Vec<StoredConversation>,
}

impl PromptModel {
    /// Files come in order of use.
    fn add_to_conversation(&mut self, file: &StoredFile, tokens: u64) {
        let Some(id) = &file.conversation else { return };
        let mut conversation = match self.conversations.iter().position(|known| known.id == *id) {
            Some(index) => self.conversations.remove(index),
            None => StoredConversation { id: id.clone(), ..StoredConversation::default() },
        };
        conversation.entries += 1;
        conversation.tokens = conversation.tokens.max(tokens);
        conversation.bytes += file.charge;
        conversation.unused_seconds = file.age().as_secs();
        self.conversations.insert(0, conversation);
    }
}

fn check_blocks(path: &Path) -> io::Result<()> {
    let mut entry = EntryReader::open(path)?;
    while entry.next_block()?.is_some() {}
    Ok(())
}

/// The directory given to `--expert-cache-prompts`.
pub struct PromptFolder(Folder);

impl PromptFolder {
    /// A directory that has no prompts is taken as empty.
    pub fn within(directory: &Path) -> Self {
        Self(Folder::within(directory))
    }

    fn files(&self) -> Result<Vec<StoredFile>> {
        self.0.files().map_err(self.0.failed())
    }

    /// Every model that has prompts here.
    pub fn models(&self) -> Result<Vec<PromptModel>> {
        let mut models = BTreeMap::<_, PromptModel>::new();
        for file in self.files()? {
            let model = models.entry(file.model.clone()).or_default();
            model.identity = file.model.clone();
            model.entries += 1;
            model.bytes += file.charge;
            let mut tokens = 0;
            if let Ok(EntryReader { header, .. }) = EntryReader::open(&file.path) {
                tokens = header.prompt.tokens.len() as u64;
                model.source = Some(header.label);
            }
            model.tokens += tokens;
            model.add_to_conversation(&file, tokens);
        }
        Ok(models.into_values().collect())
    }

    /// Checks every entry's sums, and removes the bad ones. `checked` hears of each, and whether it was sound.
    pub fn verify(&self, mut checked: impl FnMut(&Path, bool)) -> Result<()> {
        for StoredFile { path, .. } in self.files()? {
            match check_blocks(&path) {
                Ok(()) => checked(&path, true),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) if entry::is_damage(&error) => {
                    os::remove_if_there(&path).map_err(self.0.failed())?;
                    checked(&path, false);
                }
                Err(error) => return Err(self.0.failed()(error)),
            }
        }
        Ok(())
    }

    /// `removed` hears of each entry, and its size. One that is being written is waited for, so that it cannot land later.
    pub fn clear(&self, chosen: Selection, mut removed: impl FnMut(u64)) -> Result<()> {
        if !self.0.root.exists() {
            return Ok(());
        }
        let _lock = self.0.lock_within(LOCK_PATIENCE).map_err(self.0.failed())?;
        for file in self.files()?.iter().filter(|file| chosen.covers(file)) {
            os::remove_if_there(&file.path).map_err(self.0.failed())?;
            removed(file.charge);
        }
        self.0.discard_incoming().map_err(self.0.failed())
    }
}
