//! `expert-arena run`

use std::ffi::OsString;

use anyhow::{Context, Result};
use expert_arena::internal::settings::take_flags;

use crate::beside_gpu::BesideGpu;
use crate::planning::{prompt_cache, server_flags, threads};
use crate::plugin_host::{Launch, Program, is_asked_for};
use crate::process::hand_over;

/// Run the llama.cpp that you already have, with the cache as a plug-in
#[derive(clap::Args)]
#[command(after_help = "Example:\n  expert-arena run llama-server -m MODEL.gguf -c 8192 --expert-cache-l2-mib 6000")]
pub(crate) struct Args {
    /// Your usual command, with the cache's flags anywhere in it
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, value_name = "PROGRAM [ARGS]")]
    words: Vec<OsString>,
}

fn launch_of(program: Program, arguments: &[OsString], flags: Vec<String>) -> Result<Launch> {
    let gpu = BesideGpu::of(program, arguments);
    if let Some(reason) = gpu.as_ref().and_then(BesideGpu::reason_to_step_aside)
        && !is_asked_for(&flags)
    {
        return Ok(Launch { notes: vec![reason.to_owned()], ..Launch::as_typed(program.path, arguments) });
    }
    let mut launch = Launch::prepare(program, arguments, flags)?;
    if let Some(gpu) = gpu
        && launch.has_plugin
    {
        gpu.adjust(&mut launch);
    }
    Ok(launch)
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut words = args.words.clone();
    let flags = take_flags(&mut words)?;
    let (name, arguments) = words.split_first().context("there is no program to run")?;
    let path = which::which(name).with_context(|| format!("cannot run {}", name.display()))?;
    let path = std::path::absolute(path)?;
    let program = Program::of(&path, arguments)?;
    let arguments =
        if program.has_servers_flags() { server_flags::with_plain_values(arguments)? } else { arguments.to_vec() };
    let mut launch = launch_of(program, &arguments, flags)?;
    prompt_cache::add_limit(&mut launch);
    threads::add_limit(&mut launch);
    launch.print_notes();
    hand_over(launch.command).with_context(|| format!("cannot run {}", path.display()))
}
