//! Which entries go when room is needed. Pure.

use std::sync::Arc;

use super::entry::Version;
use super::folder::{MAX_ENTRIES, StoredFile};
use super::prompt::Prompt;

pub(super) struct Listed {
    pub file: StoredFile,
    /// `None` for another model's, or one that cannot be read.
    pub prompt: Option<Arc<Prompt>>,
}

impl Listed {
    pub(super) fn is(&self, relation: impl FnOnce(&Prompt) -> bool) -> bool {
        self.prompt.as_deref().is_some_and(relation)
    }
}

/// What entries may take, apart from the folder's own list of them.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub bytes: u64,
    pub entries: usize,
}

impl Room {
    pub(super) fn of(bytes: u64) -> Self {
        Self { bytes, entries: MAX_ENTRIES }
    }

    /// `None` if the entry does not fit.
    pub(super) fn less(self, charge: u64) -> Option<Self> {
        Some(Self { bytes: self.bytes.checked_sub(charge)?, entries: self.entries.checked_sub(1)? })
    }
}

/// How many of `files` must go, from the first on, for the rest to fit.
pub(super) fn count_to_evict(files: &[&StoredFile], room: Room) -> usize {
    let mut bytes: u64 = files.iter().map(|file| file.charge).sum();
    let mut count = 0;
    while bytes > room.bytes || files.len() - count > room.entries {
        bytes -= files[count].charge;
        count += 1;
    }
    count
}

/// The entry that the conversation would carry on from if `next` were never written.
pub(super) fn previous_turn<'a>(listed: &'a [Listed], next: &Prompt) -> Option<&'a Listed> {
    let is_earlier_turn = |stored: &Prompt| stored.is_same_conversation(next) || stored.is_mostly_within(next);
    let spared = |entry: &&Listed| entry.prompt.as_ref().map_or(0, |stored| stored.spares(next));
    listed.iter().filter(|entry| entry.is(is_earlier_turn) && spared(entry) > 0).max_by_key(spared)
}

/// Version 1 entries, then the same conversation's, so that one long conversation does not push out all the others, and
/// then the least recently used. `listed` is in order of use.
pub(super) fn eviction_order<'a>(listed: &'a [Listed], next: &Prompt, kept: Option<&Listed>) -> Vec<&'a StoredFile> {
    let is_kept = |entry: &Listed| kept.is_some_and(|kept| kept.file.path == entry.file.path);
    let mut order: Vec<&Listed> = listed.iter().filter(|entry| !is_kept(entry)).collect();
    order.sort_by_cached_key(|entry| match entry.file.version() {
        Version::One => 0,
        Version::Two if entry.is(|stored| stored.is_same_conversation(next)) => 1,
        Version::Two => 2,
    });
    order.into_iter().map(|entry| &entry.file).collect()
}

/// A request that carries on from a stored conversation belongs to it, whatever opening the host has guessed.
pub(super) fn opening_of(listed: &[Listed], next: &Prompt) -> usize {
    let stored = listed.iter().filter_map(|entry| entry.prompt.as_deref());
    stored.filter(|stored| next.carries_on(stored)).map(|stored| stored.opening).fold(next.opening, usize::min)
}
