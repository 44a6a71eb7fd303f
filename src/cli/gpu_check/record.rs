//! What a check found, and where that is kept. See docs/internals/formats.md.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use expert_arena::internal::gguf::Gguf;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::race::Race;
use crate::planning::sizes::Sizes;
use crate::process::ask;
use crate::report::{or_unknown, rate};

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
    pub link_bytes_per_second: Option<f64>,
    /// The latest for each model that L1 has passed with.
    #[serde(default)]
    pub races: Vec<Race>,
}

pub(super) fn name_of(model: &Gguf) -> String {
    model.paths[0].file_name().unwrap_or_default().to_string_lossy().into_owned()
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

    pub(crate) fn stored(server: &Path, devices: &[String]) -> Option<Self> {
        let path = Self::of(server, devices).and_then(|check| check.path()).ok()?;
        serde_json::from_slice(&std::fs::read(path).ok()?).ok()
    }

    /// Which is faster depends on the model, so another's race says nothing.
    pub(crate) fn race_of(&self, model: &Gguf, sizes: &Sizes) -> Option<&Race> {
        let is_its_race = |race: &&Race| race.model == name_of(model) && race.expert_bytes == sizes.expert_bytes;
        self.races.iter().find(is_its_race).filter(|_| self.passed)
    }

    pub(crate) fn text(&self) -> String {
        let mut lines = vec![if self.passed { "passed" } else { "failed" }.to_owned()];
        lines.extend(self.races.iter().filter(|race| race.model == self.model).map(Race::to_string));
        lines.extend(self.link_bytes_per_second.map(|link| format!("The link carries {}", rate(link))));
        lines.push(format!("The record is {}", or_unknown(self.path().ok(), |path| path.display().to_string())));
        format!("L1       {}", lines.join("\n         "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_from_2cbcb33_opens_whole() {
        let stored = r#"{"version": 1, "build": "b", "devices": ["d"], "model": "m.gguf", "passed": true, "failure": null,
            "is_same_in_any_cache_state": true, "mean_difference_from_cpu": 0.5, "decode_with_l1": 2.0, "decode_without_l1": 1.0}"#;
        let opened = serde_json::to_value(serde_json::from_str::<GpuCheck>(stored).unwrap()).unwrap();
        for (name, value) in serde_json::from_str::<serde_json::Map<_, _>>(stored).unwrap() {
            assert_eq!(opened[&name], value);
        }
    }
}
