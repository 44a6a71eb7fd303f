//! `maintain write-source`, for builds that drive CMake themselves.

use std::path::PathBuf;

use anyhow::Result;

use crate::llama_build::pin::Pin;
use crate::llama_build::{series, tree};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Its `source` folder becomes the pinned llama.cpp, patched.
    work: PathBuf,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let upstream = Pin::carried()?.tree()?;
    let marker = args.work.join(".expert-arena-source");
    let source = args.work.join("source");
    // Mirroring deletes other files, so it must never be aimed at a folder of the user's.
    anyhow::ensure!(
        marker.exists() || !source.exists(),
        "{} exists, and this command did not make it",
        source.display()
    );
    tree::write_if_changed(&marker, b"")?;
    tree::mirror(&upstream, &series::carried_overlay(&upstream)?, &source)
}
