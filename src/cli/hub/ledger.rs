//! The model files that we downloaded or converted, so that `clean` removes nobody else's.
//! See docs/internals/formats.md.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::lock::lock;

const VERSION: u32 = 2;
const FOLDER: &str = "downloads";
/// No other program gives a file this ending, so one that has it is ours whatever it holds.
pub(super) const PARTIAL_EXTENSION: &str = "expert-arena-partial";

/// Tells our file from one that another program has since put in its place.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Mark {
    bytes: u64,
    modified: SystemTime,
}

impl Mark {
    /// A link has the mark of the file that it leads to.
    fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        Some(Self { bytes: file.len(), modified: file.modified().ok()? })
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Ledger {
    version: u32,
    files: BTreeSet<PathBuf>,
    /// Version 1 has none, as it entered a file before its download had begun.
    #[serde(default)]
    marks: BTreeMap<PathBuf, Mark>,
    /// By repository, the quantisation that its name alone was last found to mean.
    #[serde(default)]
    usual_tags: BTreeMap<String, String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    Us,
    /// We began to download it, and did not note whether we finished.
    Unknown,
}

impl Ledger {
    /// `None` if it has gone, or is another program's.
    fn owner_of(&self, file: &Path, own_folder: &Path) -> Option<Owner> {
        file.symlink_metadata().ok()?;
        let has_own_name = file.starts_with(own_folder) || file.extension().is_some_and(|end| end == PARTIAL_EXTENSION);
        match self.marks.get(file) {
            Some(&mark) => Mark::of(file).is_none_or(|now| now == mark).then_some(Owner::Us),
            None if has_own_name => Some(Owner::Us),
            None => Some(Owner::Unknown),
        }
    }
}

fn path() -> Result<PathBuf> {
    Ok(crate::cache_dir::create()?.join(FOLDER).join("files.json"))
}

fn read() -> Result<Ledger> {
    let path = path()?;
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Ledger::default()),
        read => read?,
    };
    let ledger: Ledger = serde_json::from_slice(&bytes).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(ledger.version <= VERSION, "{} is from a newer release", path.display());
    Ok(ledger)
}

fn change(edit: impl FnOnce(&mut Ledger)) -> Result<()> {
    let path = path()?;
    let _lock = lock(&path.with_file_name(""))?;
    let mut ledger = read()?;
    edit(&mut ledger);
    ledger.version = VERSION;
    let staged = path.with_added_extension("new");
    fs::write(&staged, serde_json::to_vec_pretty(&ledger)?)?;
    Ok(fs::rename(staged, path)?)
}

pub(crate) fn files() -> Result<Vec<(PathBuf, Owner)>> {
    let ledger = read()?;
    let own_folder = crate::cache_dir::converted_models()?;
    Ok(ledger.files.iter().filter_map(|file| Some((file.clone(), ledger.owner_of(file, &own_folder)?))).collect())
}

/// For a partial file, before it is made.
pub(super) fn add_partial(file: &Path) -> Result<()> {
    change(|ledger| ledger.files.extend([file.to_owned()]))
}

/// For a file that we have just finished.
pub(super) fn add(file: &Path) -> Result<()> {
    let Some(mark) = Mark::of(file) else { return Ok(()) };
    change(|ledger| {
        ledger.files.insert(file.to_owned());
        ledger.marks.insert(file.to_owned(), mark);
    })
}

pub(crate) fn drop_missing() -> Result<()> {
    let present: BTreeSet<PathBuf> = files()?.into_iter().map(|(file, _)| file).collect();
    change(|ledger| {
        ledger.files.retain(|file| present.contains(file));
        ledger.marks.retain(|file, _| present.contains(file));
    })
}

pub(super) fn usual_tag(repository: &str) -> Result<Option<String>> {
    Ok(read()?.usual_tags.remove(repository))
}

pub(super) fn set_usual_tag(repository: &str, tag: String) -> Result<()> {
    change(|ledger| drop(ledger.usual_tags.insert(repository.to_owned(), tag)))
}
