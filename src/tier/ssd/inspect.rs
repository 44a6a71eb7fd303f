//! Listing, checking and clearing an SSD cache, with no model at hand. Servers may be using it meanwhile.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::Digest;

use super::entry::{HEADER_BYTES, Header};
use super::folder::{self, Folder, LABEL, Shelf};
use crate::error::{Code, Error, Result};

const MAX_LABEL_BYTES: u64 = 64 << 10;
const MAX_NAME_CHARS: usize = 512;

/// Says whose entries a shelf holds, for people. Nothing relies on it.
#[derive(Serialize, Deserialize)]
pub struct Label {
    version: u32,
    source: String,
    experts: u64,
}

impl Label {
    pub fn new(source: &str, experts: u64) -> Self {
        Self { version: 1, source: source.chars().take(MAX_NAME_CHARS).collect(), experts }
    }

    pub fn read(path: &Path) -> Option<Self> {
        serde_json::from_reader(io::BufReader::new(File::open(path).ok()?.take(MAX_LABEL_BYTES))).ok()
    }
}

/// One source's part of an SSD cache.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SsdModel {
    pub identity: String,
    /// The model's first file, and how many experts it has, unless its label is lost.
    pub source: Option<String>,
    pub experts: Option<u64>,
    pub entries: u64,
    pub bytes: u64,
    pub in_use: bool,
}

fn identity_of(shelf: &Shelf) -> String {
    shelf.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn is_sound(path: &Path, identity: &str) -> io::Result<bool> {
    let (mut file, mut sector) = (File::open(path)?, [0; HEADER_BYTES]);
    file.read_exact(&mut sector)?;
    let header = Header::parse(&sector, file.metadata()?.len());
    let Some(header) = header.filter(|header| hex::encode(header.identity) == identity) else { return Ok(false) };
    for piece in header.pieces() {
        let mut hasher = piece.hasher(&header.identity);
        file.seek(io::SeekFrom::Start(piece.position))?;
        io::copy(&mut (&file).take(piece.bytes), &mut hasher)?;
        if hasher.finalize()[..] != piece.sum {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The directory given to `--expert-cache-ssd`.
pub struct SsdFolder(Folder);

impl SsdFolder {
    pub fn open(directory: &Path) -> Result<Self> {
        if !directory.is_dir() {
            return Err(Error::new(Code::Io, format!("{} is not a directory", directory.display())));
        }
        Ok(Self(Folder::within(directory)))
    }

    fn failed(&self) -> impl Fn(io::Error) -> Error {
        |error| Error::new(Code::Io, format!("{}: {error}", self.0.root.display()))
    }

    fn shelves(&self) -> Result<Vec<Shelf>> {
        if self.0.root.exists() { self.0.shelves().map_err(self.failed()) } else { Ok(Vec::new()) }
    }

    pub fn models(&self) -> Result<Vec<SsdModel>> {
        let describe = |shelf: &Shelf| {
            let (source, experts) =
                Label::read(&shelf.path.join(LABEL)).map(|label| (label.source, label.experts)).unzip();
            let (entries, bytes, in_use) = (shelf.entries.len() as u64, shelf.charge(), shelf.is_in_use());
            SsdModel { identity: identity_of(shelf), source, experts, entries, bytes, in_use }
        };
        let mut models: Vec<_> = self.shelves()?.iter().map(describe).collect();
        models.sort_by(|a, b| (&a.source, &a.identity).cmp(&(&b.source, &b.identity)));
        Ok(models)
    }

    /// Checks every entry's sums, and removes the bad ones. `checked` hears of each, and whether it was sound.
    pub fn verify(&self, mut checked: impl FnMut(&Path, bool)) -> Result<()> {
        for shelf in self.shelves()? {
            for entry in &shelf.entries {
                let is_sound = match is_sound(&entry.path, &identity_of(&shelf)) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(self.failed()(error)),
                    outcome => outcome.unwrap_or(false),
                };
                checked(&entry.path, is_sound);
                if !is_sound {
                    self.0
                        .lock()
                        .and_then(|mut ledger| ledger.remove(&entry.path, entry.charge))
                        .map_err(self.failed())?;
                }
            }
        }
        Ok(())
    }

    /// Removes the entries of the sources whose identities are `chosen`. `removed` hears of each, and its size.
    pub fn clear(&self, chosen: impl Fn(&str) -> bool, mut removed: impl FnMut(u64)) -> Result<()> {
        for shelf in self.shelves()?.iter().filter(|shelf| chosen(&identity_of(shelf))) {
            let mut ledger = self.0.lock().map_err(self.failed())?;
            for entry in &shelf.entries {
                ledger.remove(&entry.path, entry.charge).map_err(self.failed())?;
                removed(entry.charge);
            }
            shelf.take_down();
            folder::remove(&self.0.incoming()).map_err(self.failed())?;
        }
        Ok(())
    }
}
