//! `maintain seal`, for `ci/package`: writes a staged release's receipts, and packs it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::facts::{Facts, GATE_NAMES, sha256};
use super::pack;
use crate::llama_build::tree::write_if_changed;
use crate::release::listing::Listing;
use crate::release::receipts::{DISPATCH, GATES, SBOM, STATEMENT, STATEMENT_HASH, statement_hash_line};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Its name becomes the archive's top folder.
    pub folder: PathBuf,
    /// JSON that describes the build.
    pub facts: PathBuf,
    /// A .zip or a .tar.gz.
    pub archive: PathBuf,
}

fn write_json(path: &Path, value: &impl Serialize) -> Result<String> {
    let text = serde_json::to_string_pretty(value)? + "\n";
    write_if_changed(path, text.as_bytes())?;
    Ok(sha256(text.as_bytes()))
}

pub(crate) fn run(Args { folder, facts, archive }: &Args) -> Result<()> {
    let facts: Facts = serde_json::from_slice(&fs::read(facts)?).context("the build's facts are malformed")?;
    for name in facts.gates.keys() {
        ensure!(GATE_NAMES.contains(&name.as_str()), "there is no gate called {name:?}");
    }
    write_json(&folder.join(GATES), &facts.gate_record())?;
    write_json(&folder.join(DISPATCH), &facts.dispatch_record())?;
    write_json(&folder.join(SBOM), &facts.sbom())?;
    let mut hashes = Listing::of(folder)?.hashes;
    hashes.retain(|name, _| name != STATEMENT && name != STATEMENT_HASH);
    let mut names: Vec<_> = hashes.keys().cloned().chain([STATEMENT, STATEMENT_HASH].map(String::from)).collect();
    names.sort();
    let hash = write_json(&folder.join(STATEMENT), &facts.statement(hashes)?)?;
    write_if_changed(&folder.join(STATEMENT_HASH), statement_hash_line(&hash).as_bytes())?;

    let top = folder.file_name().and_then(|name| name.to_str()).context("the folder needs a plain name")?;
    let partial = archive.with_added_extension("partial");
    let sink = fs::File::create(&partial).with_context(|| format!("cannot write {}", partial.display()))?;
    if archive.extension().is_some_and(|extension| extension == "zip") {
        pack::zip(folder, top, names.iter(), &sink)?;
    } else {
        pack::tar(folder, top, names.iter(), &sink)?;
    }
    Ok(fs::rename(partial, archive)?)
}
