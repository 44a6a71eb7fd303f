//! A private Python environment, for fetching llama.cpp, for build tools that are missing, and for converting models.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::lock::lock;
use crate::process::{ask, step};

const ADVICE: &str = "on Debian or Ubuntu: sudo apt-get install python3-venv";

pub(crate) struct Python {
    root: PathBuf,
}

fn system_python() -> Result<PathBuf> {
    // On Windows, `python3` is usually a stub that opens the Store.
    let names = if cfg!(windows) { ["py", "python"] } else { ["python3", "python"] };
    names.into_iter().find_map(|name| which::which(name).ok()).with_context(|| format!("Python 3 is needed ({ADVICE})"))
}

pub(crate) fn require_minor_version(least: u32, purpose: &str) -> Result<()> {
    let need = format!("{purpose} needs Python 3.{least} or later");
    let python = system_python().context(need.clone())?;
    let minor = ask(&python, &["-c", "import sys; print(sys.version_info[1])"])?;
    ensure!(minor.parse().is_ok_and(|minor: u32| minor >= least), "{need}, and {} is 3.{minor}", python.display());
    Ok(())
}

impl Python {
    pub(crate) fn prepare() -> Result<Self> {
        let python = Self { root: crate::cache_dir::own_folder("python")? };
        let _lock = lock(&python.root)?;
        if which::which_in("pip", Some(python.programs()), ".").is_err() {
            let mut command = Command::new(system_python()?);
            command.args(["-m", "venv"]).arg(&python.root);
            step("Making a Python environment", command)
                .with_context(|| format!("Python's venv module is needed ({ADVICE})"))?;
        }
        Ok(python)
    }

    pub(crate) fn programs(&self) -> PathBuf {
        self.root.join(if cfg!(windows) { "Scripts" } else { "bin" })
    }

    pub(crate) fn command(&self) -> Command {
        Command::new(self.programs().join("python"))
    }

    pub(crate) fn pip(&self, verb: &str) -> Command {
        let mut command = self.command();
        command.args(["-m", "pip", verb, "--disable-pip-version-check"]);
        command
    }

    pub(crate) fn install<'a>(&self, what: &str, requirements: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let _lock = lock(&self.root)?;
        let mut command = self.pip("install");
        command.args(requirements);
        step(&format!("Installing {what}"), command)
    }
}
