//! `expert-arena setup`

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::llama_build::extras;
use crate::llama_build::install::{Flavour, Options, install};

/// Fetch, check, patch and build llama.cpp with the expert cache
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Put the programs in DIR/bin [default: in the cache directory]
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
    /// Use your own llama.cpp checkout instead of the pinned one; it is only read
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
    /// Build it unpatched, for comparison
    #[arg(long)]
    stock: bool,
    /// Do not look for nvcc or a Vulkan SDK
    #[arg(long)]
    cpu: bool,
    /// Build in llama.cpp's own Web UI, which needs npm
    #[arg(long)]
    ui: bool,
    /// A CMake definition, such as GGML_CUDA=ON; repeat it for more
    #[arg(short = 'D', long = "define", value_name = "NAME=VALUE", value_parser = definition)]
    definitions: Vec<String>,
}

fn definition(text: &str) -> Result<String> {
    ensure!(text.split_once('=').is_some_and(|(name, _)| !name.is_empty()), "expected NAME=VALUE");
    Ok(text.to_owned())
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut definitions = args.definitions.clone();
    if args.ui {
        extras::check_npm()?;
        definitions.push(extras::WEB_UI.to_owned());
    }
    let programs = install(&Options {
        flavour: if args.stock { Flavour::Stock } else { Flavour::Patched },
        prefix: args.prefix.clone(),
        source: args.source.clone(),
        definitions,
        is_for_cpu: args.cpu,
    })?;
    eprintln!("Ready. The programs are in:");
    println!("{}", programs.display());
    Ok(())
}
