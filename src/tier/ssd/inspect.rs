//! Listing, checking and clearing an SSD cache, with no model at hand. Servers may be using it meanwhile.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::Digest;

use super::entry::{HEADER_BYTES, Header};
use super::folder::{Folder, LABEL, ModelDirectory};
use crate::error::{Code, Error, Result};

const MAX_LABEL_BYTES: u64 = 64 << 10;
const MAX_NAME_CHARS: usize = 512;

/// Says whose entries a model's directory holds, for people. Nothing relies on it.
#[derive(Serialize, Deserialize)]
pub(super) struct Label {
    version: u32,
    source: String,
    experts: u64,
}

impl Label {
    pub(super) fn new(source: &str, experts: u64) -> Self {
        Self { version: 1, source: source.chars().take(MAX_NAME_CHARS).collect(), experts }
    }

    pub(super) fn read(path: &Path) -> Option<Self> {
        serde_json::from_reader(io::BufReader::new(File::open(path).ok()?.take(MAX_LABEL_BYTES))).ok()
    }
}

/// One source's part of an SSD cache.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SsdModel {
    /// The name of its directory.
    pub identity: String,
    /// The model's first file, unless its label is lost.
    pub source: Option<String>,
    /// How many experts the model has, likewise.
    pub experts: Option<u64>,
    /// How many are stored.
    pub entries: u64,
    /// What they count for against the cap.
    pub bytes: u64,
    /// Whether a server is using them.
    pub in_use: bool,
}

fn identity_of(directory: &ModelDirectory) -> String {
    directory.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn is_sound(path: &Path, identity: &str) -> io::Result<bool> {
    let mut file = File::open(path)?;
    let mut sector = [0; HEADER_BYTES];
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
    /// Fails unless the directory exists.
    pub fn open(directory: &Path) -> Result<Self> {
        if !directory.is_dir() {
            return Err(Error::new(Code::Io, format!("{} is not a directory", directory.display())));
        }
        Ok(Self(Folder::within(directory)))
    }

    fn directories(&self) -> Result<Vec<ModelDirectory>> {
        self.0.directories().map_err(self.0.failed())
    }

    /// Every source that has entries here, by name.
    pub fn models(&self) -> Result<Vec<SsdModel>> {
        let describe = |directory: &ModelDirectory| {
            let label = Label::read(&directory.path.join(LABEL));
            SsdModel {
                identity: identity_of(directory),
                experts: label.as_ref().map(|label| label.experts),
                source: label.map(|label| label.source),
                entries: directory.entries.len() as u64,
                bytes: directory.charge(),
                in_use: directory.is_in_use(),
            }
        };
        let mut models: Vec<_> = self.directories()?.iter().map(describe).collect();
        models.sort_by(|a, b| (&a.source, &a.identity).cmp(&(&b.source, &b.identity)));
        Ok(models)
    }

    /// Checks every entry's sums, and removes the bad ones. `checked` hears of each, and whether it was sound.
    pub fn verify(&self, mut checked: impl FnMut(&Path, bool)) -> Result<()> {
        for directory in self.directories()? {
            for entry in &directory.entries {
                let is_sound = match is_sound(&entry.path, &identity_of(&directory)) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                        return Err(self.0.failed()(error));
                    }
                    outcome => outcome.unwrap_or(false),
                };
                checked(&entry.path, is_sound);
                if !is_sound {
                    self.0
                        .lock()
                        .and_then(|mut ledger| ledger.remove(&entry.path, entry.charge))
                        .map_err(self.0.failed())?;
                }
            }
        }
        Ok(())
    }

    /// Removes the entries of the sources whose identities are `chosen`. `removed` hears of each, and its size.
    pub fn clear(&self, chosen: impl Fn(&str) -> bool, mut removed: impl FnMut(u64)) -> Result<()> {
        for directory in self.directories()?.iter().filter(|directory| chosen(&identity_of(directory))) {
            let mut ledger = self.0.lock().map_err(self.0.failed())?;
            for entry in &directory.entries {
                ledger.remove(&entry.path, entry.charge).map_err(self.0.failed())?;
                removed(entry.charge);
            }
            directory.remove_if_unused();
            self.0.discard_incoming().map_err(self.0.failed())?;
        }
        Ok(())
    }
}
