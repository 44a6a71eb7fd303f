//! The cache of downloads that Hugging Face's clients and llama.cpp's `-hf` share.
//!
//! A repository's folder has `blobs/HASH`, and `snapshots/COMMIT/PATH` as a link to each. `refs/main` names a commit.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use expert_arena::internal::typed;

use super::choice::{choose, models_in};

pub(super) fn path_in(variable: &str) -> Option<PathBuf> {
    let value = std::env::var_os(variable).filter(|value| !value.is_empty())?;
    Some(typed::path(value.as_ref()))
}

pub(super) fn hub_home() -> Option<PathBuf> {
    let caches = || path_in("XDG_CACHE_HOME").or_else(|| Some(dirs::home_dir()?.join(".cache")));
    path_in("HF_HOME").or_else(|| Some(caches()?.join("huggingface")))
}

pub(super) fn root() -> Result<PathBuf> {
    let chosen = ["LLAMA_CACHE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"].into_iter().find_map(path_in);
    let root = chosen.or_else(|| Some(hub_home()?.join("hub"))).context("there is no home directory: set HF_HOME")?;
    Ok(std::path::absolute(root)?)
}

pub(super) struct Store {
    pub folder: PathBuf,
}

/// As the hub writes them, with `/` on every system.
fn paths_below(snapshot: &Path) -> Vec<String> {
    let entries = walkdir::WalkDir::new(snapshot).sort_by_file_name().into_iter().flatten();
    let files = entries.filter(|entry| entry.path().is_file());
    files.filter_map(|entry| Some(entry.path().strip_prefix(snapshot).ok()?.to_str()?.replace('\\', "/"))).collect()
}

#[cfg(unix)]
fn link(blob: &Path, shown: &Path, depth: usize) -> std::io::Result<()> {
    let to_blobs = "../".repeat(depth) + "blobs";
    std::os::unix::fs::symlink(Path::new(&to_blobs).join(blob.file_name().unwrap_or_default()), shown)
}

/// Links need a privilege on Windows, where the hub's own clients move the file too.
#[cfg(not(unix))]
fn link(blob: &Path, shown: &Path, _depth: usize) -> std::io::Result<()> {
    fs::rename(blob, shown)
}

impl Store {
    pub(super) fn of(repository: &str) -> Result<Self> {
        Ok(Self { folder: root()?.join(format!("models--{}", repository.replace('/', "--"))) })
    }

    pub(super) fn blob(&self, name: &str) -> PathBuf {
        self.folder.join("blobs").join(name)
    }

    /// Hugging Face's clients hold this file while they download that blob.
    pub(super) fn lock_of(&self, blob_name: &str) -> PathBuf {
        let locks = self.folder.with_file_name(".locks").join(self.folder.file_name().unwrap_or_default());
        locks.join(format!("{blob_name}.lock"))
    }

    pub(super) fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    /// The first file of a model that is all here, from the newest commit if it has one.
    pub(super) fn find(&self, tag: &str) -> Option<PathBuf> {
        let newest = self.snapshot(fs::read_to_string(self.folder.join("refs/main")).unwrap_or_default().trim());
        let mut snapshots: Vec<PathBuf> =
            fs::read_dir(self.folder.join("snapshots")).ok()?.flatten().map(|entry| entry.path()).collect();
        snapshots.sort_by_key(|snapshot| *snapshot != newest);
        snapshots.into_iter().find_map(|snapshot| {
            let models = models_in(&paths_below(&snapshot));
            Some(snapshot.join(&choose(&models, Some(tag))?.files[0]))
        })
    }

    /// The quantisations that are all here.
    pub(super) fn tags(&self) -> Vec<String> {
        let mut tags = Vec::new();
        for snapshot in fs::read_dir(self.folder.join("snapshots")).into_iter().flatten().flatten() {
            let models = models_in(&paths_below(&snapshot.path()));
            tags.extend(models.iter().map(|model| model.tag_among(&models)));
        }
        tags
    }

    /// Gives a blob its path in a commit.
    pub(super) fn publish(&self, blob: &Path, commit: &str, path: &str) -> Result<()> {
        let shown = self.snapshot(commit).join(path);
        fs::create_dir_all(shown.with_file_name(""))?;
        // A link whose blob has gone.
        let _ = fs::remove_file(&shown);
        link(blob, &shown, 1 + path.split('/').count())?;
        fs::create_dir_all(self.folder.join("refs"))?;
        Ok(fs::write(self.folder.join("refs/main"), commit)?)
    }
}
