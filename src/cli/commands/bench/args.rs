//! `bench`'s flags, and the arms and workload that they describe.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::ballast::LEAST_FREE_MIB;
use super::comparison::{Agreement, Arm, Metric};
use super::trial::Workload;
use crate::completion::PROMPTS;
use crate::programs::{Programs, server_in};
use crate::report::{MIB, Output};

const STOCK: &str = "--no-repack";
const CACHED: &str = "--no-repack --expert-cache";

/// Race stock against the cache, or any flag sets or kernel modes, and say which difference is real
#[derive(clap::Args)]
pub(crate) struct Args {
    /// A GGUF file, or a Hugging Face name such as OWNER/NAME:Q4_K_M
    pub model: PathBuf,
    /// The base's flags [default: --no-repack]
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    a: Option<String>,
    /// A challenger's flags; repeat it for more [default: --no-repack --expert-cache]
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    b: Vec<String>,
    /// The base's own llama-server, such as that from `setup --stock` [default: the same one]
    #[arg(long, value_name = "DIR")]
    a_programs: Option<PathBuf>,
    /// Another engine's llama-server, as the base. --a gives its flags
    #[arg(long, value_name = "PROGRAM", conflicts_with_all = ["a_programs", "kernels", "draft", "turns"])]
    peer: Option<PathBuf>,
    /// Compare kernel modes in one warm process, the first being the base: baseline,hoisted
    #[arg(long, value_name = "MODES", value_delimiter = ',', conflicts_with_all = ["a", "b", "a_programs", "draft"])]
    kernels: Vec<String>,
    /// Compare the cache with and without this draft model, to find where speculation stops paying
    #[arg(long, value_name = "FILE", conflicts_with_all = ["a", "b"])]
    pub draft: Option<PathBuf>,
    /// How many requests run at once: 1,2,4,8
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "1", value_parser = clap::value_parser!(u32).range(1..=64))]
    pub levels: Vec<u32>,
    /// Rounds. Each runs every arm once and the base twice, in shuffled order
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u32).range(2..=1000))]
    pub rounds: u32,
    /// Tokens to generate for each prompt
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    tokens: u32,
    /// A JSON list of prompts [default: three short ones]
    #[arg(long, value_name = "FILE")]
    prompts: Option<PathBuf>,
    /// Repeat or cut each prompt to this many tokens
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    prompt_tokens: Option<u32>,
    /// Hold one conversation of this many turns, each of which adds a prompt and its reply
    #[arg(long, value_name = "N", conflicts_with = "levels", value_parser = clap::value_parser!(u32).range(2..=1000))]
    turns: Option<u32>,
    /// What the verdict is about
    #[arg(long, value_enum, ignore_case = true, default_value = "decode")]
    pub metric: Metric,
    /// Hold all other memory, so that the page cache cannot hide the disk
    #[arg(long, value_name = "SIZE", value_parser = free_mib)]
    pub free_mib: Option<u64>,
    /// Asked before and after each run; both answers must be the same
    #[arg(long, value_name = "PROMPT", default_value = "What is two plus two?")]
    canary: String,
    /// Text that the canary's answer must hold
    #[arg(long, value_name = "TEXT")]
    canary_answer: Option<String>,
    /// Let arms differ in output, as a repacking one does; each must still agree with itself
    #[arg(long)]
    inexact: bool,
    /// Run even if the machine is busy
    #[arg(long)]
    pub force: bool,
    /// Where the record goes [default: in the cache directory]
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    /// Also draw the runs, as SVG
    #[arg(long, value_name = "FILE")]
    pub plot: Option<PathBuf>,
    #[command(flatten)]
    pub programs: Programs,
    #[command(flatten)]
    pub output: Output,
    /// Flags for every arm's llama-server
    #[arg(last = true, value_name = "FLAGS")]
    flags: Vec<String>,
}

fn free_mib(text: &str) -> Result<u64> {
    let mib = crate::typed::size(text)?.of_ram().context("expected a size")? / MIB;
    ensure!(mib >= LEAST_FREE_MIB, "the least is {LEAST_FREE_MIB} MiB, below which the machine itself thrashes");
    Ok(mib)
}

fn read_prompts(path: &Path) -> Result<Vec<String>> {
    Ok(serde_json::from_str(fs::read_to_string(path)?.trim_start_matches('\u{feff}'))?)
}

impl Args {
    fn arm(&self, server: &Path, own_flags: &str) -> Result<Arm> {
        let mut flags = shlex::split(own_flags).with_context(|| format!("a quote is left open in {own_flags:?}"))?;
        let name = if flags.is_empty() { "(no flags)" } else { own_flags.trim() };
        flags.extend_from_slice(&self.flags);
        Ok(Arm { name: name.to_owned(), program: server.display().to_string(), flags, ..Arm::default() })
    }

    fn base_server(&self, server: &Path) -> Result<PathBuf> {
        if let Some(peer) = &self.peer {
            ensure!(peer.is_file(), "--peer takes a server's program, and {} is not a file", peer.display());
            return Ok(std::path::absolute(peer)?);
        }
        match &self.a_programs {
            Some(folder) => server_in(folder),
            None => Ok(server.to_owned()),
        }
    }

    fn flag_arms(&self, server: &Path) -> Result<Vec<Arm>> {
        let usual_flags = if self.peer.is_some() { "" } else { STOCK };
        let mut base = self.arm(&self.base_server(server)?, self.a.as_deref().unwrap_or(usual_flags))?;
        if self.peer.is_some() {
            base.name = format!("peer {}", base.name);
        }
        let mut arms = vec![base];
        if self.b.is_empty() {
            arms.push(self.arm(server, CACHED)?);
        }
        for flags in &self.b {
            arms.push(self.arm(server, flags)?);
        }
        Ok(arms)
    }

    fn draft_arms(&self, server: &Path, draft: &Path) -> Result<Vec<Arm>> {
        let plain = self.arm(&self.base_server(server)?, CACHED)?;
        let mut drafting = self.arm(server, &format!("{CACHED} --spec-type draft-simple"))?;
        drafting.name = "with the draft".to_owned();
        drafting.flags = [vec!["-md".to_owned(), draft.display().to_string()], drafting.flags].concat();
        Ok(vec![plain, drafting])
    }

    fn kernel_arms(&self, server: &Path) -> Result<Vec<Arm>> {
        ensure!(self.kernels.len() > 1, "--kernels needs two modes or more, such as baseline,hoisted");
        let shared = self.arm(server, &format!("{CACHED} --expert-cache-control"))?;
        let in_mode = |mode: &str| Arm { name: mode.to_owned(), kernel: Some(mode.to_owned()), ..shared.clone() };
        Ok(self.kernels.iter().map(|mode| in_mode(&mode.trim().to_lowercase())).collect())
    }

    /// The base, the base again, and the challengers.
    pub(crate) fn arms(&self, server: &Path) -> Result<Vec<Arm>> {
        let mut arms = match &self.draft {
            Some(draft) => self.draft_arms(server, draft)?,
            None if self.kernels.is_empty() => self.flag_arms(server)?,
            None => self.kernel_arms(server)?,
        };
        let again = Arm { name: format!("{}, again", arms[0].name), ..arms[0].clone() };
        arms.insert(1, again);
        Ok(arms)
    }

    pub(crate) fn workload(&self) -> Result<Workload> {
        let prompts = match &self.prompts {
            Some(path) => {
                read_prompts(path).with_context(|| format!("{} must be a JSON list of prompts", path.display()))?
            }
            None => PROMPTS.map(String::from).to_vec(),
        };
        ensure!(!prompts.is_empty(), "--prompts has no prompts");
        ensure!(
            self.tokens > 1 || self.metric == Metric::Prefill,
            "one token has no decode speed: raise --tokens, or add --metric prefill"
        );
        Ok(Workload {
            prompts,
            prompt_tokens: self.prompt_tokens,
            tokens: self.tokens,
            turns: self.turns,
            canary: self.canary.clone(),
            canary_answer: self.canary_answer.clone(),
            with_probabilities: self.draft.is_none() && self.peer.is_none(),
        })
    }

    pub(crate) fn agreement(&self) -> Agreement {
        // Verifying a draft is a batch, which rounds differently from single tokens.
        if self.inexact || self.draft.is_some() || self.peer.is_some() {
            Agreement::WithItself
        } else {
            Agreement::WithBase
        }
    }
}
