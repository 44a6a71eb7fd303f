//! Finding the llama-server to run, and asking it about itself.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::llama_build::library;

#[derive(clap::Args, Default)]
pub struct Programs {
    /// The folder that has llama-server [default: the one beside this command, or else the one from `setup`]
    #[arg(long = "programs", value_name = "DIR", env = "EXPERT_ARENA_HOST")]
    folder: Option<PathBuf>,
}

pub fn server_in(folder: &Path) -> Result<PathBuf> {
    let server = std::path::absolute(folder)?.join(format!("llama-server{}", std::env::consts::EXE_SUFFIX));
    ensure!(
        server.is_file(),
        "{} has no llama-server: give the bin folder that `expert-arena setup` prints",
        folder.display()
    );
    Ok(server)
}

pub fn is_current(server: &Path) -> bool {
    library::is_ours(&server.with_file_name(library::file_name()))
}

impl Programs {
    /// The server that there is now, which may have been built from other sources than this command's.
    pub fn find(&self) -> Result<Option<PathBuf>> {
        if let Some(folder) = &self.folder {
            return server_in(folder).map(Some);
        }
        let beside = server_in(&std::env::current_exe()?.with_file_name("")).ok().filter(|server| is_current(server));
        Ok(beside.or_else(|| server_in(&expert_arena::cache_directory()?.join("host/bin")).ok()))
    }

    /// Builds one if there is none. One that exists is never replaced, as it may have been built for a GPU.
    pub fn obtain(&self) -> Result<PathBuf> {
        let Some(server) = self.find()? else {
            return server_in(&crate::commands::setup::install(&Default::default())?);
        };
        if self.folder.is_none() && !is_current(&server) {
            eprintln!("warning: {} is from another version; run `expert-arena setup` to update it", server.display());
        }
        Ok(server)
    }
}

/// All that a program prints, if it succeeds.
pub fn ask(program: impl AsRef<Path>, arguments: &[&str]) -> Result<String> {
    let program = program.as_ref();
    let done =
        Command::new(program).args(arguments).output().with_context(|| format!("cannot run {}", program.display()))?;
    let text = String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).trim().to_owned();
    ensure!(done.status.success(), "{} failed ({}): {text}", program.display(), done.status);
    Ok(text)
}

/// The GPUs that this build of the server can use, as it describes them.
pub fn devices(server: &Path) -> Result<Vec<String>> {
    let text = ask(server, &["--list-devices"])?;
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
