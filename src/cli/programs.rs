//! Finding the llama-server to run, and asking it about itself.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::llama_build::{install, library};
use crate::plugin_host::{Program, is_patched, prove};
use crate::process::ask;

#[derive(clap::Args, Default)]
pub(crate) struct Programs {
    /// The folder that has llama-server [default: the one beside this command, or else the one from `setup`]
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

/// The llama-server on PATH, or else the `llama`, if it can have the cache one way or the other.
fn usable_on_path() -> Option<PathBuf> {
    let server = which::which("llama-server").or_else(|_| which::which("llama")).ok()?;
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
        if let Ok(beside) = server_in(&std::env::current_exe()?.with_file_name(""))
            && is_current(&beside)
        {
            return Ok(Some(beside));
        }
        let Some(cache) = expert_arena::internal::cache_directory() else { return Ok(None) };
        Ok(server_in(&cache.join("host/bin")).ok())
    }

    /// As `obtain`, but the llama.cpp that the user already has comes before a build. It says which it is.
    pub(crate) fn obtain_any(&self) -> Result<PathBuf> {
        let on_path = if self.find()?.is_none() { usable_on_path() } else { None };
        let server = on_path.map_or_else(|| self.obtain(), Ok)?;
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
