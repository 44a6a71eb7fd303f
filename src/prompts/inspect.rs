//! Listing, checking and clearing stored prompts, with no model at hand. Servers may be using them meanwhile.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde::Serialize;

use super::entry::{self, EntryReader};
use super::folder::{Folder, StoredFile};
use crate::error::{Code, Error, Result};
use crate::os;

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
}

/// The directory given to `--expert-cache-prompts`.
pub struct PromptFolder(Folder);

impl PromptFolder {
    /// A directory that has no prompts is taken as empty.
    pub fn within(directory: &Path) -> Self {
        Self(Folder::within(directory))
    }

    fn failed(&self) -> impl Fn(io::Error) -> Error {
        |error| Error::new(Code::Io, format!("{}: {error}", self.0.root.display()))
    }

    fn files(&self) -> Result<Vec<StoredFile>> {
        self.0.files().map_err(self.failed())
    }

    /// Every model that has prompts here.
    pub fn models(&self) -> Result<Vec<PromptModel>> {
        let mut models = BTreeMap::<_, PromptModel>::new();
        for file in self.files()? {
            let model = models.entry(file.model.clone()).or_default();
            model.identity = file.model;
            model.entries += 1;
            model.bytes += file.charge;
            if let Ok(EntryReader { header, .. }) = EntryReader::open(&file.path) {
                model.tokens += header.prompt.tokens.len() as u64;
                model.source = Some(header.label);
            }
        }
        Ok(models.into_values().collect())
    }

    /// Checks every entry's sums, and removes the bad ones. `checked` hears of each, and whether it was sound.
    pub fn verify(&self, mut checked: impl FnMut(&Path, bool)) -> Result<()> {
        for StoredFile { path, .. } in self.files()? {
            match EntryReader::open(&path).and_then(|mut reader| io::copy(&mut reader, &mut io::sink())) {
                Ok(_) => checked(&path, true),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) if entry::is_damage(&error) => {
                    os::remove_if_there(&path).map_err(self.failed())?;
                    checked(&path, false);
                }
                Err(error) => return Err(self.failed()(error)),
            }
        }
        Ok(())
    }

    /// Removes the prompts of the models whose identities are `chosen`. `removed` hears of each, and its size.
    pub fn clear(&self, chosen: impl Fn(&str) -> bool, mut removed: impl FnMut(u64)) -> Result<()> {
        for file in self.files()?.iter().filter(|file| chosen(&file.model)) {
            os::remove_if_there(&file.path).map_err(self.failed())?;
            removed(file.charge);
        }
        self.0.remove_leftover().map_err(self.failed())
    }
}
