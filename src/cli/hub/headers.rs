//! A repository's models, known by their headers alone.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use expert_arena::internal::gguf::{Gguf, ends_within_header};

use super::choice::{Model, models_on_offer, require};
use super::client::{RemoteFile, Repository};
use super::name::Name;
use super::store;
use crate::progress::Progress;

/// Enough for a shard that has no vocabulary. Each further request doubles what is here.
const FIRST_BYTES: u64 = 256 << 10;

pub(crate) struct Preview {
    /// With the quantisation that chooses it.
    pub name: Name,
    pub download_bytes: u64,
    pub model: Result<Gguf>,
}

pub(crate) struct Previews {
    pub all: Vec<Preview>,
    /// Holds the headers, on the disk that a download would go to.
    _folder: tempfile::TempDir,
}

fn fetch_header(repository: &Repository, file: &RemoteFile, path: &Path) -> Result<()> {
    let mut copy = File::create(path)?;
    let mut start = 0;
    while start < file.size && (start == 0 || ends_within_header(path)) {
        let end = (2 * start).max(FIRST_BYTES).min(file.size);
        io::copy(&mut repository.read(file, start..end), &mut copy)?;
        start = end;
    }
    Ok(())
}

/// Returns the first shard's path.
fn fetch_headers(repository: &Repository, model: &Model, folder: &Path) -> Result<PathBuf> {
    for file in &model.files {
        let path = folder.join(file);
        fs::create_dir_all(path.with_file_name(""))?;
        fetch_header(repository, repository.file(file)?, &path).with_context(|| format!("cannot fetch {file}"))?;
    }
    Ok(folder.join(&model.files[0]))
}

/// Of the quantisation that `name` gives, or of all, the smallest first.
pub(crate) fn preview(name: &Name) -> Result<Previews> {
    let repository = Repository::open(&name.repository)?;
    let models = models_on_offer(&repository.paths());
    let usual = require(&models, name)?;
    let wanted = if name.quantisation.is_some() { std::slice::from_ref(usual) } else { &models };
    let root = store::root()?;
    fs::create_dir_all(&root).with_context(|| format!("cannot create {}", root.display()))?;
    let folder = tempfile::tempdir_in(root)?;

    let mut all = Vec::new();
    let mut progress = Progress::new(&format!("Fetching headers from {}", name.repository), wanted.len() as u64);
    for model in wanted {
        let sizes = model.files.iter().map(|file| Ok(repository.file(file)?.size));
        all.push(Preview {
            name: Name { quantisation: Some(model.tag_among(&models)), ..name.clone() },
            download_bytes: sizes.sum::<Result<u64>>()?,
            model: Gguf::read_headers(&fetch_headers(&repository, model, folder.path())?),
        });
        progress.advance(1);
    }
    all.sort_by_key(|preview| preview.download_bytes);
    Ok(Previews { all, _folder: folder })
}
