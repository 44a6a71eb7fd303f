//! What a benchmark found, as it is stored. See docs/internals/formats.md.

use anyhow::Result;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::comparison::{Comparison, Metric};
use super::verdict::Verdict;
use crate::machine::Machine;
use expert_arena::internal::gguf::Gguf;
use expert_arena::internal::gguf::header::Header;

pub(crate) const VERSION: u32 = 1;

#[derive(Serialize)]
pub(crate) struct ModelIdentity {
    file: String,
    bytes: u64,
    header_sha256: String,
}

impl ModelIdentity {
    pub(crate) fn of(model: &Gguf) -> Result<Self> {
        let mut bytes = 0;
        for path in &model.paths {
            bytes += path.metadata()?.len();
        }
        let as_one_file = Header { keys: model.header.keys.clone(), tensors: model.tensors.clone() };
        Ok(Self {
            file: model.paths[0].file_name().unwrap_or_default().to_string_lossy().into_owned(),
            bytes,
            header_sha256: hex::encode(Sha256::digest(as_one_file.to_bytes()?)),
        })
    }
}

#[derive(Serialize)]
pub(crate) struct Record {
    pub version: u32,
    pub unix_time: u64,
    pub commit: Option<String>,
    pub build: &'static str,
    pub model: ModelIdentity,
    pub machine: Machine,
    pub busy_cores: f64,
    pub free_mib: Option<u64>,
    pub prompts: Vec<String>,
    pub prompt_tokens: Option<u32>,
    pub tokens: u32,
    pub turns: Option<u32>,
    pub metric: Metric,
    pub outputs_had_to_agree: bool,
    pub levels: Vec<Comparison>,
    pub verdict: Option<Verdict>,
    pub speculation_stops_paying_at: Option<u32>,
}

/// Of any challenger, at any level.
pub(crate) fn worst_verdict(levels: &[Comparison]) -> Option<Verdict> {
    levels.iter().flat_map(|level| &level.arms).filter_map(|arm| arm.verdict).min()
}

/// The lowest level at which a challenger fails to win.
pub(crate) fn first_loss(levels: &[Comparison]) -> Option<u32> {
    let is_won = |level: &Comparison| level.challengers().iter().all(|arm| arm.verdict == Some(Verdict::Promote));
    levels.iter().filter(|level| !is_won(level)).map(|level| level.level).min()
}
