//! What the command and the servers keep on disk.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::Serialize;
use walkdir::WalkDir;

use crate::hub::ledger;
use crate::lock::lock;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    /// Sources, objects and tools, which only make the next `setup` quicker
    Builds,
    /// The llama.cpp programs that `setup` installed
    Programs,
    /// Models that this command downloaded or converted
    Models,
    /// Which experts each model uses most, for warm starts
    Profiles,
    /// The results of `bench` and `doctor --gpu`
    Records,
}

impl Kind {
    fn folders(self) -> &'static [&'static str] {
        match self {
            Self::Builds => &["builds", "sources", "library", "python"],
            Self::Programs => &["host", "stock"],
            // Users put their own beside ours, so these go by the ledger.
            Self::Models => &[],
            Self::Profiles => &["profiles"],
            Self::Records => &["records", "gpu-checks"],
        }
    }
}

#[derive(Serialize)]
pub(crate) struct Item {
    pub kind: Kind,
    pub path: PathBuf,
    pub bytes: u64,
}

/// Links are not followed.
fn bytes_below(path: &Path) -> u64 {
    let entries = WalkDir::new(path).follow_root_links(false).into_iter().flatten();
    entries.filter_map(|entry| entry.metadata().ok()).filter(fs::Metadata::is_file).map(|file| file.len()).sum()
}

pub(crate) fn list(kind: Kind) -> Result<Vec<Item>> {
    let cache = crate::cache_dir::create()?;
    let mut paths: Vec<PathBuf> = kind.folders().iter().map(|folder| cache.join(folder)).collect();
    if kind == Kind::Models {
        paths.extend(ledger::files()?);
    }
    paths.retain(|path| path.symlink_metadata().is_ok());
    Ok(paths.into_iter().map(|path| Item { kind, bytes: bytes_below(&path), path }).collect())
}

/// The user may have pointed `EXPERT_ARENA_CACHE` at a folder whose `sources` or `python` is their own.
pub(crate) fn check_cache_is_ours_alone() -> Result<()> {
    let cache = crate::cache_dir::create()?;
    if cache.ends_with("expert-arena") {
        return Ok(());
    }
    let mut ours = vec!["models", "downloads"];
    ours.extend(Kind::value_variants().iter().flat_map(|kind| kind.folders()));
    for entry in fs::read_dir(&cache)? {
        let name = entry?.file_name().display().to_string();
        ensure!(
            name.starts_with('.') || ours.contains(&name.as_str()),
            "{} also holds {name}, so its folders may not all be ours: check those that `disk` shows, and remove them \
             yourself",
            cache.display()
        );
    }
    Ok(())
}

/// A build that is under way holds a lock, at most one folder down.
fn wait_for_users(folder: &Path) -> Result<Vec<fs::File>> {
    let entries = WalkDir::new(folder).max_depth(2).into_iter().flatten();
    let locks = entries.filter(|entry| entry.file_name() == ".lock");
    locks.map(|entry| lock(&entry.path().with_file_name(""))).collect()
}

impl Item {
    pub(crate) fn remove(&self) -> Result<()> {
        let removed = if self.path.symlink_metadata()?.is_dir() {
            let _locks = wait_for_users(&self.path)?;
            fs::remove_dir_all(&self.path)
        } else {
            fs::remove_file(&self.path)
        };
        removed.with_context(|| format!("cannot remove {}", self.path.display()))
    }
}
