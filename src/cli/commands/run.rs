//! `expert-arena run`

use std::ffi::OsString;

use anyhow::{Context, Result};
use expert_arena::internal::settings::take_flags;

use crate::planning::{prompt_cache, threads};
use crate::plugin_host::Launch;
use crate::process::hand_over;

/// Run the llama.cpp or the ollama that you already have, with the cache as a plug-in
#[derive(clap::Args)]
#[command(after_help = "Example:\n  expert-arena run llama-server -m MODEL.gguf -c 8192 --expert-cache-l2-mib 6000")]
pub(crate) struct Args {
    /// Your usual command, with the cache's flags anywhere in it
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, value_name = "PROGRAM [ARGS]")]
    words: Vec<OsString>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut words = args.words.clone();
    let flags = take_flags(&mut words)?;
    let (name, arguments) = words.split_first().context("there is no program to run")?;
    let program = which::which(name).with_context(|| format!("cannot run {}", name.display()))?;
    let program = std::path::absolute(program)?;
    let mut launch = Launch::prepare(&program, arguments, flags)?;
    prompt_cache::add_limit(&mut launch);
    threads::add_limit(&mut launch);
    launch.print_notes();
    hand_over(launch.command).with_context(|| format!("cannot run {}", program.display()))
}
