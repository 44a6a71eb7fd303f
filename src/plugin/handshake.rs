//! What a launcher and the plug-in tell each other.
//!
//! The launcher first runs the host with no layout in its instructions. The plug-in then tests itself, prints a verdict
//! and ends that process. Only a layout from such a verdict lets it load a model.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::engine::settings::{PluginFlags, Settings};

/// The environment variable that holds the instructions, as JSON.
pub const VARIABLE: &str = "EXPERT_ARENA_PLUGIN";
const VERDICT_PREFIX: &str = "expert-arena verdict: ";

#[derive(Default, Serialize, Deserialize)]
pub struct Instructions {
    pub flags: Vec<String>,
    pub proven_layout: Option<String>,
    /// The host would go on trusting the tokens of a batch that has failed, so nothing may be computed after one.
    #[serde(default)]
    pub faults_are_final: bool,
    /// The plug-in then answers and ends the process.
    #[serde(default)]
    pub only_asks_about_gpu: bool,
}

impl Instructions {
    pub(super) fn from_environment() -> Result<Self> {
        let text =
            std::env::var(VARIABLE).context("the plug-in is off, as `expert-arena run` has not tested this host")?;
        serde_json::from_str(&text).with_context(|| format!("{VARIABLE} is not as `expert-arena run` sets it"))
    }

    pub(super) fn settings(&self) -> Result<Settings> {
        let (settings, _) = PluginFlags(self.flags.clone()).read()?;
        Ok(settings)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("it is plain data")
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It is printed first, so that a crash can be told from a host that loads nothing.
    Testing,
    ProvenLayout(String),
    Refusal(String),
    GpuSharesRam(bool),
}

impl Verdict {
    pub(super) fn print(&self) {
        println!("\n{VERDICT_PREFIX}{}", serde_json::to_string(self).expect("it is plain data"));
    }

    /// The last one in a host's output.
    pub fn find_in(output: &str) -> Option<Self> {
        output.lines().rev().find_map(|line| serde_json::from_str(line.strip_prefix(VERDICT_PREFIX)?).ok())
    }
}
