//! Finding the llama-server to run, and asking it about itself.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::llama_build::{install, library};
use crate::plugin_host::{Program, is_patched, prove};
use crate::process::ask;

#[derive(clap::Args, Default)]
pub(crate) struct Programs {
    /// The folder that has llama-server [default: this archive's, or else the one from `setup`, or else the wheel's]
    #[arg(long = "programs", value_name = "DIR", env = "EXPERT_ARENA_HOST")]
    folder: Option<PathBuf>,
}

pub(crate) fn server_in(folder: &Path) -> Result<PathBuf> {
    let server = std::path::absolute(folder)?.join(format!("llama-server{}", std::env::consts::EXE_SUFFIX));
    ensure!(
        server.is_file(),
        "{} has no llama-server: give the bin folder that `expert-arena setup` prints",
        folder.display()
    );
    Ok(server)
}

pub(crate) fn worker_beside(server: &Path) -> Result<PathBuf> {
    let worker = server.with_file_name(format!("{}{}", install::WORKER, std::env::consts::EXE_SUFFIX));
    ensure!(worker.is_file(), "there is no {}: run `expert-arena setup`", worker.display());
    Ok(worker)
}

fn is_current(server: &Path) -> bool {
    library::is_ours(&server.with_file_name(library::file_name()))
}

fn beside_this_command() -> Option<PathBuf> {
    let folder = std::env::current_exe().ok()?.with_file_name("");
    server_in(&folder).ok().filter(|server| is_current(server))
}

fn from_setup() -> Option<PathBuf> {
    server_in(&expert_arena::internal::cache_directory()?.join("host/bin")).ok()
}

/// The wheel's server is for the CPU, and comes with the command whether or not the user has a better one.
fn is_the_wheels(server: &Path) -> bool {
    server.ancestors().nth(2).is_some_and(|package| package.join("__init__.py").is_file())
}

fn on_path() -> Option<PathBuf> {
    which::which("llama-server").or_else(|_| which::which("llama")).ok()
}

fn has_gpu(server: &Path) -> bool {
    devices(server, None).is_ok_and(|listed| !listed.is_empty())
}

/// `server`, if it can have the cache one way or the other.
fn if_usable(server: PathBuf) -> Option<PathBuf> {
    if is_patched(&server) {
        return Some(server);
    }
    prove(&server).inspect_err(|error| eprintln!("{error}")).ok().map(|_| server)
}

impl Programs {
    /// The server that there is now, which may have been built from other sources than this command's.
    pub(crate) fn find(&self) -> Result<Option<PathBuf>> {
        if let Some(folder) = &self.folder {
            return server_in(folder).map(Some);
        }
        Ok(match beside_this_command() {
            Some(server) if is_the_wheels(&server) => from_setup().or(Some(server)),
            Some(server) => Some(server),
            None => from_setup(),
        })
    }

    /// As `obtain`, but the llama.cpp that the user already has comes before a build, and before the wheel's if it has
    /// a GPU. It says which it is.
    pub(crate) fn obtain_any(&self) -> Result<PathBuf> {
        let users_own = match self.find()? {
            None => on_path(),
            Some(server) if self.folder.is_none() && is_the_wheels(&server) => on_path().filter(|own| has_gpu(own)),
            Some(_) => None,
        };
        let server = users_own.and_then(if_usable).map_or_else(|| self.obtain(), Ok)?;
        if is_patched(&server) {
            eprintln!("Using {}, which has the cache built in", server.display());
        } else {
            eprintln!(
                "Using {} with the cache as a plug-in. `expert-arena setup` builds a llama.cpp that adds experts in \
                 VRAM, one pass for a long prompt, stored prompts, and faster attention",
                server.display()
            );
        }
        Ok(server)
    }

    /// Builds one if there is none. One that exists is never replaced, as it may have been built for a GPU.
    pub(crate) fn obtain(&self) -> Result<PathBuf> {
        let Some(server) = self.find()? else {
            let programs = install::install(&install::Options::default())?;
            return server_in(&programs);
        };
        if self.folder.is_none() && !is_current(&server) {
            eprintln!("warning: {} is from another version; run `expert-arena setup` to update it", server.display());
        }
        Ok(server)
    }
}

/// The GPUs that this build of the server can use, as it describes them, with those behind the RPC servers named.
pub(crate) fn devices(server: &Path, rpc_servers: Option<&str>) -> Result<Vec<String>> {
    let mut arguments = Program::server(server).first_words();
    if let Some(servers) = rpc_servers {
        arguments.extend(["--rpc", servers]);
    }
    arguments.push("--list-devices");
    let text = ask(server, &arguments)?;
    let listed = text
        .lines()
        .skip_while(|line| !line.starts_with("Available devices"))
        .skip(1)
        .take_while(|line| line.starts_with("  "));
    // Accelerators such as BLAS are listed too, with no memory.
    Ok(listed
        .filter(|line| line.contains(" MiB") && !line.contains("(0 MiB"))
        .map(|line| line.trim().to_owned())
        .collect())
}

/// In bytes, on all of `devices`, each of which ends in `(24564 MiB, 23000 MiB free)`.
pub(crate) fn free_vram(devices: &[String]) -> Option<u64> {
    let free_mib = |line: &String| line.strip_suffix(" MiB free)")?.rsplit(' ').next()?.parse::<u64>().ok();
    devices.iter().filter_map(free_mib).map(|mib| mib << 20).reduce(u64::saturating_add)
}
