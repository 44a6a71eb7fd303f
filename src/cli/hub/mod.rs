//! Models by their Hugging Face names.

mod choice;
mod client;
mod conversion;
mod download;
mod headers;
pub(crate) mod ledger;
mod name;
mod store;

use std::path::{Path, PathBuf};

use anyhow::Result;

use client::Repository;
pub(crate) use conversion::check_python;
pub(crate) use headers::{Preview, preview};
pub(crate) use name::Name;
use store::Store;

/// The model's first file, if all of it is here. No network is used.
pub(crate) fn find(name: &Name) -> Result<Option<PathBuf>> {
    Ok(conversion::find(name)?.or(Store::of(&name.repository)?.find(name)))
}

/// The model's first file, downloaded if need be.
pub(crate) fn fetch(name: &Name) -> Result<PathBuf> {
    if let Some(path) = find(name)? {
        eprintln!("Using {}, which is already here", path.display());
        return Ok(path);
    }
    let repository = Repository::open(&name.repository)?;
    let models = choice::models_in(&repository.paths());
    if models.is_empty() && conversion::is_possible(&repository, name)? {
        return conversion::convert(&repository, name);
    }
    let files = &choice::require(&models, name)?.files;
    Ok(download::download(&repository, files)?.join(&files[0]))
}

/// The file that a command's MODEL means, be it a path or a name.
pub(crate) fn file_of(model: &Path) -> Result<PathBuf> {
    match Name::in_argument(model) {
        Some(name) => fetch(&name),
        None => Ok(model.to_owned()),
    }
}
