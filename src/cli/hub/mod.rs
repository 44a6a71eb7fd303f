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

use anyhow::{Result, bail};

use choice::Model;
use client::Repository;
pub(crate) use conversion::check_python;
pub(crate) use headers::{Preview, preview};
pub(crate) use name::Name;
use store::Store;

fn chosen<'a>(models: &'a [Model], name: &Name) -> Result<&'a Model> {
    if let Some(model) = choice::choose(models, name.quantisation.as_deref()) {
        return Ok(model);
    }
    if models.is_empty() {
        bail!("{} has no GGUF model. Look for a repository whose name ends in -GGUF", name.repository);
    }
    let tags: Vec<String> = models.iter().map(|model| model.tag_among(models)).collect();
    bail!("there is no {name}. After the colon, give one of these: {}", tags.join(", "))
}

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
    let files = &chosen(&models, name)?.files;
    Ok(download::download(&repository, files)?.join(&files[0]))
}

/// The file that a command's MODEL means, be it a path or a name.
pub(crate) fn file_of(model: &Path) -> Result<PathBuf> {
    match Name::in_argument(model) {
        Some(name) => fetch(&name),
        None => Ok(model.to_owned()),
    }
}
