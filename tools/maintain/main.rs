//! The commands that only maintainers run: `cargo run --release --example maintain -- --help`.

mod facts;
mod pack;
mod refresh_patches;
mod seal;
#[cfg(test)]
mod seal_tests;
mod write_source;

use command::{cache_dir, llama_build, lock, process, python, release};

/// What these share with the `expert-arena` command.
#[allow(dead_code, reason = "the command uses the rest")]
#[path = "../../src/cli"]
mod command {
    pub(crate) mod cache_dir;
    pub(crate) mod lock;
    pub(crate) mod process;
    pub(crate) mod python;
    pub(crate) mod release;

    pub(crate) mod llama_build {
        pub(crate) mod pin;
        pub(crate) mod series;
        pub(crate) mod sources;
        pub(crate) mod tree;
    }
}

#[derive(clap::Parser)]
enum Command {
    RefreshPatches(refresh_patches::Args),
    Seal(seal::Args),
    WriteSource(write_source::Args),
}

fn main() -> anyhow::Result<()> {
    match clap::Parser::parse() {
        Command::RefreshPatches(args) => refresh_patches::run(&args),
        Command::Seal(args) => seal::run(&args),
        Command::WriteSource(args) => write_source::run(&args),
    }
}
