//! The pinned llama.cpp, fetched once and never changed.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::lock::lock;
use crate::process::step;
use crate::python::Python;

pub(crate) const TEXT: &str = include_str!("../../../vendor/pin.json");

#[derive(Deserialize)]
pub(crate) struct Pin {
    pub commit: String,
    obtained_from: Package,
}

#[derive(Deserialize)]
struct Package {
    package: String,
    version: String,
    sha256: String,
    directory: PathBuf,
}

impl Pin {
    pub(crate) fn carried() -> Result<Self> {
        Ok(serde_json::from_str(TEXT)?)
    }

    /// The user's own checkout if one is given, else the pinned tree.
    pub(crate) fn tree_or(&self, own: Option<&Path>) -> Result<PathBuf> {
        let Some(own) = own else { return self.tree() };
        ensure!(
            own.join("src/llama.cpp").is_file(),
            "--source: {} is not a llama.cpp checkout, as it has no src/llama.cpp",
            own.display()
        );
        Ok(std::path::absolute(own)?)
    }

    pub(crate) fn tree(&self) -> Result<PathBuf> {
        let sources = crate::cache_dir::own_folder("sources")?;
        let tree = sources.join(&self.commit);
        let _lock = lock(&sources)?;
        if !tree.is_dir() {
            let scratch = tempfile::tempdir_in(&sources)?;
            let archive = self.download(scratch.path())?;
            let unpacked = self.unpack(&archive, scratch.path())?;
            fs::rename(unpacked, &tree)?;
        }
        Ok(tree)
    }

    fn download(&self, scratch: &Path) -> Result<PathBuf> {
        let Package { package, version, sha256, .. } = &self.obtained_from;
        // With the hash in a requirements file, pip checks it before it runs any of the package's code.
        let requirements = scratch.join("requirements.txt");
        fs::write(&requirements, format!("{package}=={version} --hash=sha256:{sha256}\n"))?;
        let downloads = scratch.join("downloads");
        let mut command = Python::prepare()?.pip("download");
        command
            .args(["--no-deps", "--no-binary", package, "--requirement"])
            .arg(requirements)
            .arg("--dest")
            .arg(&downloads);
        if cfg!(windows) {
            // pip unpacks the package there. Its paths pass MAX_PATH, which a canonical path is exempt from.
            command.env("TMPDIR", scratch.canonicalize()?);
        }
        step(
            &format!("Fetching llama.cpp {}, from the source package of {package} {version}", &self.commit[..12]),
            command,
        )?;
        let archive = fs::read_dir(downloads)?.next().context("pip saved nothing")??.path();
        let actual = hex::encode(Sha256::digest(fs::read(&archive)?));
        ensure!(actual == *sha256, "{package} {version} has SHA-256 {actual}, but the pin says {sha256}");
        Ok(archive)
    }

    fn unpack(&self, archive: &Path, scratch: &Path) -> Result<PathBuf> {
        let unpacked = scratch.join("unpacked");
        tar::Archive::new(flate2::read::GzDecoder::new(File::open(archive)?)).unpack(&unpacked)?;
        let top_folder = fs::read_dir(unpacked)?.next().context("the package is empty")??;
        Ok(top_folder.path().join(&self.obtained_from.directory))
    }
}
