//! `expert-arena setup`

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::llama_build::pin::Pin;
use crate::llama_build::{cmake, library, series, tree};
use crate::process::lock;

/// Fetch, check, patch and build llama.cpp with the expert cache
#[derive(clap::Args, Default)]
pub struct Args {
    /// Put the programs in DIR/bin [default: in the cache directory]
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
    /// Use your own llama.cpp checkout instead of the pinned one; it is only read
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
    /// Build it unpatched, for comparison
    #[arg(long)]
    stock: bool,
    /// A CMake definition, such as GGML_CUDA=ON; repeat it for more
    #[arg(short = 'D', long = "define", value_name = "NAME=VALUE", value_parser = definition)]
    definitions: Vec<String>,
}

fn definition(text: &str) -> Result<String> {
    ensure!(text.split_once('=').is_some_and(|(name, _)| !name.is_empty()), "expected NAME=VALUE");
    Ok(text.to_owned())
}

pub fn run(args: &Args) -> Result<()> {
    let programs = install(args)?;
    eprintln!("Ready. The programs are in:");
    println!("{}", programs.display());
    Ok(())
}

/// Returns the directory that holds the programs.
pub fn install(args: &Args) -> Result<PathBuf> {
    cmake::check_compiler()?;
    let cache = crate::cache_directory()?;
    let flavour = if args.stock { "stock" } else { "host" };
    let programs = std::path::absolute(args.prefix.clone().unwrap_or_else(|| cache.join(flavour)))?.join("bin");
    fs::create_dir_all(&programs).with_context(|| format!("cannot create {}", programs.display()))?;
    let upstream = Pin::carried()?.tree_or(args.source.as_deref())?;
    let overlay = if args.stock { tree::Overlay::new() } else { series::carried_overlay(&upstream)? };

    // CMake remembers definitions, so each set gets its own build. Stock and patched share it: they differ in little.
    let variant = hex::encode(&Sha256::digest(args.definitions.join("\n"))[..4]);
    let work = cache.join("builds").join(variant);
    let _lock = lock(&work)?;
    tree::mirror(&upstream, &overlay, &work.join("source"))?;
    let built = work.join("build/bin");
    let mut definitions = args.definitions.clone();
    let linked = built.join(library::file_name());
    if !args.stock {
        tree::write_if_changed(&linked, &fs::read(library::obtain()?)?)?;
        definitions.push(format!("EXPERT_ARENA_LIBRARY={}", linked.display()));
    }
    cmake::build(&work, &definitions)?;
    for entry in fs::read_dir(&built)? {
        let entry = entry?;
        if args.stock && entry.path() == linked {
            continue;
        }
        replace(&entry.path(), &programs.join(entry.file_name()))
            .with_context(|| format!("cannot install into {}", programs.display()))?;
    }
    Ok(programs)
}

/// By renaming, so that a server that is running keeps its old files.
fn replace(from: &Path, to: &Path) -> std::io::Result<()> {
    let staged = to.with_added_extension("new");
    let _ = fs::remove_file(&staged);
    match fs::read_link(from) {
        #[cfg(unix)]
        Ok(target) => std::os::unix::fs::symlink(target, &staged)?,
        _ => drop(fs::copy(from, &staged)?),
    }
    fs::rename(staged, to)
}
