//! Finds or builds the libexpert_arena that belongs with this command.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::tree::write_if_changed;
use crate::lock::lock;
use crate::process::step;

pub(crate) fn file_name() -> String {
    format!("{DLL_PREFIX}expert_arena{DLL_SUFFIX}")
}

pub(crate) fn is_ours(path: &Path) -> bool {
    let id = expert_arena::BUILD_ID.as_bytes();
    std::fs::read(path).is_ok_and(|bytes| bytes.windows(id.len()).any(|window| window == id))
}

pub(crate) fn obtain() -> Result<PathBuf> {
    let program = std::env::current_exe()?;
    let beside = [program.with_file_name(file_name()), program.with_file_name("deps").join(file_name())];
    // A debug build's library would make a slow host.
    if cfg!(debug_assertions) {
        return build();
    }
    match beside.into_iter().find(|path| is_ours(path)) {
        Some(library) => Ok(library),
        None => build(),
    }
}

/// What MSVC links against, in place of the DLL itself. Cargo leaves it beside that, and an archive has none.
pub(super) fn import_library(library: &Path) -> Result<Option<PathBuf>> {
    if !cfg!(target_env = "msvc") {
        return Ok(None);
    }
    let beside = library.with_added_extension("lib");
    Ok(Some(if beside.is_file() { beside } else { build()?.with_added_extension("lib") }))
}

/// `cargo install` keeps only the command, so the command carries the library's sources.
fn build() -> Result<PathBuf> {
    let root = crate::cache_dir::own_folder("library")?;
    let _lock = lock(&root)?;
    let built = root.join("target/release").join(file_name());
    if is_ours(&built) {
        return Ok(built);
    }
    let sources = root.join("sources");
    if sources.exists() {
        std::fs::remove_dir_all(&sources)?;
    }
    for (path, bytes) in super::sources::ALL {
        write_if_changed(&sources.join(path), bytes)?;
    }
    let cargo = which::which("cargo").context("cargo is needed to build libexpert_arena: install Rust")?;
    let mut command = Command::new(cargo);
    command
        .args(["build", "--release", "--lib", "--locked", "--no-default-features", "--target-dir"])
        .arg(root.join("target"));
    command.current_dir(sources);
    step("Building libexpert_arena", command)?;
    Ok(built)
}
