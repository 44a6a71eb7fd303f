//! Finding the llama-server to run, and asking it about itself.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::llama_build::{install, library};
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

fn is_current(server: &Path) -> bool {
    library::is_ours(&server.with_file_name(library::file_name()))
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
        let Some(cache) = expert_arena::cache_directory() else { return Ok(None) };
        Ok(server_in(&cache.join("host/bin")).ok())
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

/// The GPUs that this build of the server can use, as it describes them.
pub(crate) fn devices(server: &Path) -> Result<Vec<String>> {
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
