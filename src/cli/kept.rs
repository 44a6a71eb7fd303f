//! What the command and the servers keep on disk.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueEnum;
use expert_arena::internal::{OWN_FOLDER_MARK, PLACES_FOLDER};
use serde::Serialize;
use walkdir::WalkDir;

use crate::hub::ledger::{self, Owner};
use crate::lock::lock;

const IN_A_VIRTUAL_ENVIRONMENT: [&str; 8] =
    ["pyvenv.cfg", ".gitignore", "bin", "scripts", "include", "lib", "lib64", "share"];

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
    /// The results of `bench` and `doctor --gpu`, and where servers have stored prompts and experts
    Records,
    /// How `serve --rpc` has split each model's layers
    Splits,
    /// Of experts, which spare a server and its workers from reading them all to compare them
    Digests,
}

impl Kind {
    fn folders(self) -> &'static [&'static str] {
        match self {
            Self::Builds => &["builds", "sources", "library", "python"],
            Self::Programs => &["host", "stock"],
            // Users put their own beside ours, so these go by the ledger.
            Self::Models => &[],
            Self::Profiles => &["profiles"],
            Self::Records => &["records", "gpu-checks", PLACES_FOLDER],
            Self::Splits => &["splits"],
            Self::Digests => &["digests"],
        }
    }
}

#[derive(Serialize)]
pub(crate) struct Item {
    pub kind: Kind,
    pub path: PathBuf,
    pub bytes: u64,
    /// `clean` leaves it unless it is known to be.
    pub is_ours: bool,
}

/// Links are not followed.
fn bytes_below(path: &Path) -> u64 {
    let entries = WalkDir::new(path).follow_root_links(false).into_iter().flatten();
    entries.filter_map(|entry| entry.metadata().ok()).filter(fs::Metadata::is_file).map(|file| file.len()).sum()
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().display().to_string()).collect()
}

/// Whether a folder from before marks holds just what we put in a folder of that name.
fn looks_like_ours(folder: &Path, name: &str) -> bool {
    let is_hash = |text: &str| text.len() >= 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_expected = |item: &str| match name {
        "builds" | "sources" => is_hash(item),
        "library" => ["sources", "target"].contains(&item),
        "python" => folder.join(".lock").exists() && IN_A_VIRTUAL_ENVIRONMENT.contains(&item.to_lowercase().as_str()),
        "host" | "stock" => item == "bin",
        _ => item.strip_suffix(".json").is_some_and(is_hash),
    };
    names_in(folder).iter().all(|item| item == ".lock" || is_expected(item))
}

fn is_own_folder(cache: &Path, name: &str) -> bool {
    let folder = cache.join(name);
    let mut own_names = vec!["models", "downloads"];
    own_names.extend(Kind::value_variants().iter().flat_map(|kind| kind.folders()));
    let is_default_place = dirs::cache_dir().is_some_and(|caches| cache == caches.join("expert-arena"));
    let holds_nothing_else = names_in(cache).iter().all(|item| own_names.contains(&item.as_str()));
    folder.join(OWN_FOLDER_MARK).exists()
        || ((is_default_place || holds_nothing_else) && looks_like_ours(&folder, name))
}

pub(crate) fn list(kind: Kind) -> Result<Vec<Item>> {
    let cache = crate::cache_dir::create()?;
    let mut found: Vec<_> = kind.folders().iter().map(|name| (cache.join(name), is_own_folder(&cache, name))).collect();
    if kind == Kind::Models {
        found.extend(ledger::files()?.into_iter().map(|(path, owner)| (path, owner == Owner::Us)));
    }
    found.retain(|(path, _)| path.symlink_metadata().is_ok());
    Ok(found.into_iter().map(|(path, is_ours)| Item { kind, bytes: bytes_below(&path), path, is_ours }).collect())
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
