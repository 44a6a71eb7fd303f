//! The `expert-arena` command.

mod beside_gpu;
mod cache_dir;
mod commands;
mod completion;
mod counters;
mod gpu_check;
mod hub;
mod kept;
mod llama_build;
mod lock;
mod machine;
mod passed_flags;
mod placement;
mod planning;
mod plugin_host;
mod ports;
mod process;
mod programs;
mod progress;
mod python;
mod release;
mod report;
mod server;
mod team;
mod trace;
mod typed;
mod version;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

use commands::{
    bench, cache, clean, completions, demo, disk, doctor, plan, profile, repack, replay, run, serve, setup, verify,
    worker,
};

/// Run mixture-of-experts models that are larger than memory, exactly and fast.
#[derive(Parser)]
#[command(version = version::text())]
enum Command {
    Demo(demo::Args),
    Plan(plan::Args),
    Serve(serve::Args),
    Worker(worker::Args),
    Run(run::Args),
    Doctor(doctor::Args),
    Setup(setup::Args),
    Bench(Box<bench::Args>),
    Profile(profile::Args),
    Replay(replay::Args),
    Cache(cache::Args),
    Repack(repack::Args),
    Verify(verify::Args),
    Disk(disk::Args),
    Clean(clean::Args),
    Completions(completions::Args),

    // For the command itself, which runs these steps in processes of their own.
    #[command(hide = true)]
    HoldMemory(bench::ballast::Args),
    #[command(hide = true)]
    RunCmake(llama_build::cmake::Args),
    #[command(hide = true)]
    ServeRouted(serve::router::Args),
}

fn parse() -> Command {
    let commands = typed::with_home_in_paths(Command::command());
    let words = passed_flags::after_separator(&commands, std::env::args_os().collect());
    let matches = commands.get_matches_from(words);
    Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

fn main() -> ExitCode {
    let outcome = match parse() {
        Command::Setup(args) => setup::run(&args),
        Command::Demo(args) => demo::run(&args),
        Command::Plan(args) => plan::run(&args),
        Command::Serve(args) => serve::run(&args),
        Command::Worker(args) => worker::run(&args),
        Command::Run(args) => run::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Profile(args) => profile::run(&args),
        Command::Replay(args) => replay::run(&args),
        Command::Cache(args) => cache::run(&args),
        Command::Repack(args) => repack::run(&args),
        Command::HoldMemory(args) => bench::ballast::run(&args),
        Command::Verify(args) => verify::run(&args),
        Command::Disk(args) => disk::run(&args),
        Command::Clean(args) => clean::run(&args),
        Command::Completions(args) => completions::run(&args, Command::command()),
        Command::ServeRouted(args) => serve::router::run(&args),
        Command::RunCmake(args) => llama_build::cmake::run(&args),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
