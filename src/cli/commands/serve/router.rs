//! Several models behind llama-server's router. It starts each through this command, which plans it as it loads.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use expert_arena::internal::gguf::Gguf;

use super::address;
use super::planned::Planned;
use crate::hub::{self, Name};
use crate::planning::flags::{self, Flag};
use crate::planning::server_flags::{self, HUB_MODEL, MODEL, ServerFlags};
use crate::plugin_host::is_patched;
use crate::process::hand_over;

pub(super) const SOURCES: &[&str] =
    &["--models-dir", "--models-preset", "LLAMA_ARG_MODELS_DIR", "LLAMA_ARG_MODELS_PRESET"];
/// src/host/server/planner.cpp reads it.
const PLANNER: &str = "EXPERT_ARENA_PLANNER";

#[derive(clap::Args)]
pub(crate) struct Args {
    server: PathBuf,
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    flags: Vec<String>,
}

pub(super) fn start(server: &Path, flags: &[String]) -> Result<()> {
    ensure!(is_patched(server), "several models need the llama-server that `expert-arena setup` builds");
    let given = ServerFlags(flags);
    let mut command = Command::new(server);
    command.args(flags::words(&[Flag::cache()], given)).args(flags);
    command.env(PLANNER, std::env::current_exe()?);
    eprintln!("Running {} for several models. Each is planned as it loads", server.display());
    address::print(given, !given.turns_cache_off(), server);
    hand_over(command).with_context(|| format!("cannot run {}", server.display()))
}

/// `None` if the server has yet to fetch it.
fn file_in(given: ServerFlags) -> Result<Option<PathBuf>> {
    let chooses_its_file = given.given(&["-hff", "--hf-file", "LLAMA_ARG_HF_FILE"]).is_some();
    match given.given(HUB_MODEL).and_then(|text| Name::parse(&text)) {
        Some(_) if chooses_its_file => Ok(None),
        Some(name) => hub::find(&name),
        None => Ok(given.given(MODEL).map(PathBuf::from)),
    }
}

/// `expert-arena serve-routed`
pub(crate) fn run(args: &Args) -> Result<()> {
    let flags = server_flags::with_plain_values(&args.flags)?;
    let planned = match file_in(ServerFlags(&flags))? {
        Some(path) => Planned::on_this_machine(&args.server, &Gguf::read_whole(&path)?, flags)?,
        None => Planned::unplanned(flags),
    };
    planned.run(&args.server, None, |_| ())
}
