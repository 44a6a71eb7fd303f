//! From the pinned source to a folder of programs.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use super::pin::Pin;
use super::{cmake, extras, gpu, library, series, tree};
use crate::cache_dir::own_folder;
use crate::lock::lock;

/// The one program that stock lacks.
pub(crate) const WORKER: &str = "llama-expert-worker";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Flavour {
    #[default]
    Patched,
    Stock,
}

#[derive(Default)]
pub(crate) struct Options {
    pub flavour: Flavour,
    /// The programs go in its `bin`. By default it is in the cache directory.
    pub prefix: Option<PathBuf>,
    /// A checkout to use in place of the pinned tree.
    pub source: Option<PathBuf>,
    /// For CMake, as `NAME=VALUE`.
    pub definitions: Vec<String>,
    /// Unless the definitions name a GPU's back end.
    pub is_for_cpu: bool,
}

/// Returns the directory that holds the programs.
pub(crate) fn install(options: &Options) -> Result<PathBuf> {
    cmake::check_compiler()?;
    let choice = if options.is_for_cpu { None } else { gpu::choose(&options.definitions) };
    let Some(choice) = choice else { return build(options, &options.definitions) };
    eprintln!("Building {}", choice.why);
    let built = build(options, &[&options.definitions[..], &choice.definitions].concat());
    if built.is_err() && !choice.definitions.is_empty() {
        eprintln!("`expert-arena setup --cpu` builds without the GPU");
    }
    built
}

fn build(options: &Options, definitions: &[String]) -> Result<PathBuf> {
    let prefix = match (&options.prefix, options.flavour) {
        (Some(prefix), _) => std::path::absolute(prefix)?,
        (None, Flavour::Patched) => own_folder("host")?,
        (None, Flavour::Stock) => own_folder("stock")?,
    };
    let programs = prefix.join("bin");
    fs::create_dir_all(&programs).with_context(|| format!("cannot create {}", programs.display()))?;
    let upstream = Pin::carried()?.tree_or(options.source.as_deref())?;
    let overlay = match options.flavour {
        Flavour::Patched => series::carried_overlay(&upstream)?,
        Flavour::Stock => tree::Overlay::new(),
    };

    // CMake remembers definitions, so each set gets its own build. Stock and patched share it: they differ in little.
    let variant = hex::encode(&Sha256::digest(definitions.join("\n"))[..4]);
    let work = own_folder("builds")?.join(variant);
    let _lock = lock(&work)?;
    tree::mirror(&upstream, &overlay, &work.join("source"))?;
    let built = work.join("build/bin");
    let our_library = built.join(library::file_name());
    let mut definitions = definitions.to_vec();
    if options.flavour == Flavour::Patched {
        let found = library::obtain()?;
        tree::write_if_changed(&our_library, &fs::read(&found)?)?;
        let linked = library::import_library(&found)?.unwrap_or(our_library.clone());
        definitions.push(format!("EXPERT_ARENA_LIBRARY={}", linked.display()));
    }
    cmake::build(&work, &definitions)?;
    extras::warn_of_missing(&work.join("build"), &definitions)?;

    for entry in fs::read_dir(&built)? {
        let entry = entry?;
        let is_ours = entry.path() == our_library || entry.path().file_stem() == Some(WORKER.as_ref());
        if options.flavour == Flavour::Stock && is_ours {
            continue;
        }
        replace(&entry.path(), &programs.join(entry.file_name()))
            .with_context(|| format!("cannot install into {}", programs.display()))?;
    }
    Ok(programs)
}

/// Copies a symbolic link as a link.
fn copy(from: &Path, to: &Path) -> std::io::Result<()> {
    #[cfg(unix)]
    if let Ok(target) = fs::read_link(from) {
        return std::os::unix::fs::symlink(target, to);
    }
    fs::copy(from, to)?;
    Ok(())
}

/// By renaming, so that a server that is running keeps its old files.
fn replace(from: &Path, to: &Path) -> std::io::Result<()> {
    let staged = to.with_added_extension("new");
    let _ = fs::remove_file(&staged);
    copy(from, &staged)?;
    fs::rename(staged, to)
}
