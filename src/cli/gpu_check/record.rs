//! What a check found, and where that is kept. See docs/internals/formats.md.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::process::ask;
use crate::report::or_unknown;

pub(super) const VERSION: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct GpuCheck {
    pub version: u32,
    pub build: String,
    pub devices: Vec<String>,
    pub model: String,
    pub passed: bool,
    /// Why it did not pass.
    pub failure: Option<String>,
    pub is_same_in_any_cache_state: Option<bool>,
    /// Of log-probabilities, for as long as the two chose the same tokens.
    pub mean_difference_from_cpu: Option<f64>,
    /// Tokens a second.
    pub decode_with_l1: Option<f64>,
    pub decode_without_l1: Option<f64>,
}

impl GpuCheck {
    /// With nothing found yet. The build names our sources, llama.cpp's, and their compiler.
    pub(super) fn of(server: &Path, devices: &[String]) -> Result<Self> {
        let ours = ask(server, &["--expert-cache-version"])?;
        let upstreams = ask(server, &["--version"])?;
        let is_stable = |line: &&str| line.starts_with("version:") || line.starts_with("built with");
        let build: Vec<_> = ours.lines().take(1).chain(upstreams.lines().filter(is_stable)).collect();
        // What follows the last comma is the memory that is free just now.
        let name = |device: &String| device.rsplit_once(',').map_or(device.clone(), |(name, _)| format!("{name})"));
        Ok(Self {
            version: VERSION,
            build: build.join("; "),
            devices: devices.iter().map(name).collect(),
            ..Self::default()
        })
    }

    pub(crate) fn path(&self) -> Result<PathBuf> {
        let identity = Sha256::digest(serde_json::to_vec(&(&self.build, &self.devices))?);
        let cache =
            expert_arena::internal::cache_directory().context("there is no cache directory: set EXPERT_ARENA_CACHE")?;
        Ok(cache.join("gpu-checks").join(format!("{}.json", hex::encode(&identity[..8]))))
    }

    pub(super) fn save(&self) -> Result<()> {
        let path = self.path()?;
        expert_arena::internal::make_own_folder(&path.with_file_name(""))?;
        std::fs::write(&path, serde_json::to_vec_pretty(self)?)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub(crate) fn text(&self) -> String {
        let speed = |rate| or_unknown(rate, |rate: f64| format!("{rate:.1}"));
        format!(
            "L1       {}; {} tokens a second with it, and {} without\n         The record is {}",
            if self.passed { "passed" } else { "failed" },
            speed(self.decode_with_l1),
            speed(self.decode_without_l1),
            or_unknown(self.path().ok(), |path| path.display().to_string()),
        )
    }
}

pub(crate) fn has_passed(server: &Path, devices: &[String]) -> bool {
    let stored =
        || -> Result<GpuCheck> { Ok(serde_json::from_slice(&std::fs::read(GpuCheck::of(server, devices)?.path()?)?)?) };
    !devices.is_empty() && stored().is_ok_and(|check| check.passed)
}
