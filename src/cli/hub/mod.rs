//! Models by their Hugging Face names.

mod choice;
mod client;
mod connection;
mod conversion;
mod download;
mod headers;
pub(crate) mod ledger;
mod name;
mod store;
mod token;
mod transfer;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

use client::Repository;
pub(crate) use conversion::check_python;
pub(crate) use headers::{Preview, preview};
pub(crate) use name::Name;
use store::Store;

/// The model's first file, if all of it is here. No network is used.
pub(crate) fn find(name: &Name) -> Result<Option<PathBuf>> {
    // Only the hub knows what a name with no tag means, unless it has said so before or the first choice is here.
    let tag = match &name.quantisation {
        Some(tag) => tag.clone(),
        None => ledger::usual_tag(&name.repository)?.unwrap_or(choice::USUAL[0].to_owned()),
    };
    Ok(conversion::find(name)?.or(Store::of(&name.repository)?.find(&tag)))
}

fn open_repository(name: &Name) -> Result<Repository> {
    let here = Store::of(&name.repository)?.tags();
    Repository::open(&name.repository).map_err(|error| match here.first() {
        Some(tag) if name.quantisation.is_none() => {
            anyhow!("{error:#}. To use what is already here, give its quantisation, as in {name}:{tag}")
        }
        _ => error,
    })
}

/// The model's first file, downloaded if need be.
pub(crate) fn fetch(name: &Name) -> Result<PathBuf> {
    if let Some(path) = find(name)? {
        eprintln!("Using {}, which is already here", path.display());
        return Ok(path);
    }
    let repository = open_repository(name)?;
    let models = choice::models_on_offer(&repository.paths());
    if models.is_empty() && conversion::is_possible(&repository, name)? {
        return conversion::convert(&repository, name);
    }
    let chosen = choice::require(&models, name)?;
    let snapshot = download::download(&repository, &chosen.files)?;
    if name.quantisation.is_none() {
        ledger::set_usual_tag(&name.repository, chosen.tag_among(&models))?;
    }
    Ok(snapshot.join(&chosen.files[0]))
}

/// The file that a command's MODEL means, be it a path or a name.
pub(crate) fn file_of(model: &Path) -> Result<PathBuf> {
    match Name::in_argument(model) {
        Some(name) => fetch(&name),
        None => Ok(model.to_owned()),
    }
}
