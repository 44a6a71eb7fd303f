//! The `expert-arena` command.

mod demo;
mod host;
mod process;
mod python;
mod refresh_patches;
mod server;
mod setup;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

/// Run mixture-of-experts models that are larger than memory, exactly and fast.
#[derive(Parser)]
#[command(version)]
enum Command {
    Setup(setup::Args),
    Demo(demo::Args),
    RefreshPatches(refresh_patches::Args),
    #[command(hide = true)]
    RunCmake(host::cmake::Args),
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
