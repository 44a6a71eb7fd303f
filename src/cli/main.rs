//! The `expert-arena` command.

mod demo;
mod host;
mod process;
mod python;
mod refresh_patches;
mod release;
mod server;
mod setup;
mod write_source;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

/// Run mixture-of-experts models that are larger than memory, exactly and fast.
#[derive(Parser)]
#[command(version = version())]
enum Command {
    Setup(setup::Args),
    Demo(demo::Args),
    Verify(release::verify::Args),
    RefreshPatches(refresh_patches::Args),
    #[command(hide = true)]
    Seal(release::seal::Args),
    #[command(hide = true)]
    WriteSource(write_source::Args),
    #[command(hide = true)]
    RunCmake(host::cmake::Args),
}

fn version() -> String {
    format!("{} (ABI {})", expert_arena::BUILD_ID.trim_start_matches("expert-arena "), expert_arena::ABI_VERSION)
}

fn cache_directory() -> Result<PathBuf> {
    let directory = expert_arena::cache_directory().context("there is no cache directory: set EXPERT_ARENA_CACHE")?;
    std::fs::create_dir_all(&directory).with_context(|| format!("cannot create {}", directory.display()))?;
    Ok(std::path::absolute(directory)?)
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Setup(args) => setup::run(&args),
        Command::Demo(args) => demo::run(&args),
        Command::RefreshPatches(args) => refresh_patches::run(&args),
        Command::Verify(args) => release::verify::run(&args),
        Command::Seal(args) => release::seal::run(&args),
        Command::WriteSource(args) => write_source::run(&args),
        Command::RunCmake(args) => host::cmake::run(&args),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
