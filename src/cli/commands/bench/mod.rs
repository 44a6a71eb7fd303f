//! `expert-arena bench`

pub mod ballast;
mod record;
pub mod trial;
mod verdict;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::gguf::Gguf;
use crate::machine::{Machine, busy_cores};
use crate::programs::{Programs, ask, server_in};
use crate::report::{Output, Progress};
use crate::server::Server;
use ballast::{Ballast, LEAST_FREE_MIB};
use record::{Arm, Comparison, Metric};
use trial::{PROMPTS, Workload};
use verdict::Verdict;

const MOST_BUSY_CORES: f64 = 0.5;
const STOCK: &str = "--no-repack";
const CACHED: &str = "--no-repack --expert-cache";

/// Race stock against the cache, or any flag sets or kernel modes, and say which difference is real
#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file
    model: PathBuf,
    /// The base's flags [default: --no-repack]
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    a: Option<String>,
    /// A challenger's flags; repeat it for more [default: --no-repack --expert-cache]
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    b: Vec<String>,
    /// The base's own llama-server, such as that from `setup --stock` [default: the same one]
    #[arg(long, value_name = "DIR")]
    a_programs: Option<PathBuf>,
    /// Compare kernel modes in one warm process, the first being the base: baseline,hoisted
    #[arg(long, value_name = "MODES", value_delimiter = ',', conflicts_with_all = ["a", "b", "a_programs", "draft"])]
    kernels: Vec<String>,
    /// Compare the cache with and without this draft model, to find where speculation stops paying
    #[arg(long, value_name = "FILE", conflicts_with_all = ["a", "b"])]
    draft: Option<PathBuf>,
    /// How many requests run at once: 1,2,4,8
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "1", value_parser = clap::value_parser!(u32).range(1..=64))]
    levels: Vec<u32>,
    /// Rounds. Each runs every arm once and the base twice, in shuffled order
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u32).range(2..=1000))]
    rounds: u32,
    /// Tokens to generate for each prompt
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    tokens: u32,
    /// A JSON list of prompts [default: three short ones]
    #[arg(long, value_name = "FILE")]
    prompts: Option<PathBuf>,
    /// Repeat or cut each prompt to this many tokens
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    prompt_tokens: Option<u32>,
    /// What the verdict is about
    #[arg(long, value_enum, default_value = "decode")]
    metric: Metric,
    /// Hold all other memory, so that the page cache cannot hide the disk
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(LEAST_FREE_MIB..=1 << 30))]
    free_mib: Option<u64>,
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
    force: bool,
    /// Where the record goes [default: in the cache directory]
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Also draw the runs, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    programs: Programs,
    #[command(flatten)]
    output: Output,
    /// Flags for every arm's llama-server
    #[arg(last = true, value_name = "FLAGS")]
    flags: Vec<String>,
}

impl Args {
    /// The base, the base again, and the challengers.
    fn arms(&self, server: &Path) -> Result<Vec<Arm>> {
        let arm = |text: &str, server: &Path| {
            let own = shlex::split(text).with_context(|| format!("a quote is left open in {text:?}"))?;
            let name = if own.is_empty() { "(no flags)".to_owned() } else { text.trim().to_owned() };
            anyhow::Ok(Arm {
                name,
                program: server.display().to_string(),
                flags: [own, self.flags.clone()].concat(),
                ..Arm::default()
            })
        };
        let base_server = self.a_programs.as_deref().map_or(Ok(server.to_owned()), server_in)?;
        let mut arms =
            vec![arm(self.a.as_deref().unwrap_or(if self.draft.is_some() { CACHED } else { STOCK }), &base_server)?];
        if let Some(draft) = &self.draft {
            let mut drafting = Arm {
                name: "with the draft".to_owned(),
                ..arm(&format!("{CACHED} --spec-type draft-simple"), server)?
            };
            drafting.flags.splice(0..0, ["-md".to_owned(), draft.display().to_string()]);
            arms.push(drafting);
        } else if !self.kernels.is_empty() {
            ensure!(self.kernels.len() > 1, "--kernels needs two modes or more, such as baseline,hoisted");
            let shared = arm(&format!("{CACHED} --expert-cache-control"), server)?;
            arms = self
                .kernels
                .iter()
                .map(|mode| Arm {
                    name: mode.trim().to_owned(),
                    kernel: Some(mode.trim().to_owned()),
                    ..shared.clone()
                })
                .collect();
        } else {
            for text in self.b.iter().map(String::as_str).chain(self.b.is_empty().then_some(CACHED)) {
                arms.push(arm(text, server)?);
            }
        }
        arms.insert(1, Arm { name: format!("{}, again", arms[0].name), ..arms[0].clone() });
        Ok(arms)
    }

    fn workload(&self) -> Result<Workload> {
        let read = |path: &Path| {
            anyhow::Ok(serde_json::from_str::<Vec<String>>(fs::read_to_string(path)?.trim_start_matches('\u{feff}'))?)
        };
        let prompts = match &self.prompts {
            Some(path) => read(path).with_context(|| format!("{} must be a JSON list of prompts", path.display()))?,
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
            canary: self.canary.clone(),
            canary_answer: self.canary_answer.clone(),
            with_probabilities: self.draft.is_none(),
        })
    }

    fn must_agree(&self) -> bool {
        // Verifying a draft is a batch, which rounds differently from single tokens.
        !self.inexact && self.draft.is_none()
    }

    fn compare(
        &self,
        model: &Gguf,
        mut arms: Vec<Arm>,
        workload: &Workload,
        level: u32,
        ballast: &mut Option<Ballast>,
    ) -> Result<Comparison> {
        let start = |arm: &Arm| {
            model.paths.iter().try_for_each(|path| expert_arena::drop_from_page_cache(path))?;
            Server::for_measuring(Path::new(&arm.program), &model.paths[0], level, &arm.flags)
                .with_context(|| format!("the arm {:?}", arm.name))
        };
        let mut progress =
            Progress::new(&format!("Racing, {level} at once"), u64::from(self.rounds) * arms.len() as u64);
        let warm = arms[0].kernel.as_ref().map(|_| start(&arms[0])).transpose()?;
        warm.iter().try_for_each(|server| workload.run(server, level, 0).map(drop))?;
        for round in 1..=self.rounds {
            let mut order: Vec<&mut Arm> = arms.iter_mut().collect();
            fastrand::shuffle(&mut order);
            for arm in order {
                let sample = match &warm {
                    Some(server) => server
                        .post("/expert-cache/kernel", &json!({"mode": arm.kernel}))
                        .and_then(|_| workload.run(server, level, round)),
                    None => start(arm).and_then(|server| workload.run(&server, level, round)),
                };
                ballast.iter_mut().try_for_each(Ballast::check).with_context(|| format!("the arm {:?}", arm.name))?;
                arm.samples.push(sample?);
                progress.advance(1);
            }
        }
        Ok(Comparison::judge(level, arms, self.metric, self.must_agree()))
    }
}

/// From a release's receipt, or from the checkout that this command was built in.
fn commit() -> Option<String> {
    let folder = std::env::current_exe().ok()?.with_file_name("");
    if let Ok(receipt) = fs::read(folder.join("..").join(crate::release::receipts::STATEMENT)) {
        let statement: Value = serde_json::from_slice(&receipt).ok()?;
        return Some(
            statement
                .pointer("/predicate/buildDefinition/resolvedDependencies/0/digest/gitCommit")?
                .as_str()?
                .to_owned(),
        );
    }
    let git = |arguments: &[&str]| ask("git", &[&["-C", folder.to_str()?], arguments].concat()).ok();
    git(&["cat-file", "-e", "HEAD:include/expert_arena.h"])?;
    git(&["describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"])
}

fn identity(model: &Gguf) -> Result<Value> {
    let bytes = model.paths.iter().map(|path| Ok(path.metadata()?.len())).sum::<Result<u64>>()?;
    let described = crate::gguf::header::Header { keys: model.header.keys.clone(), tensors: model.tensors.clone() };
    let name = model.paths[0].file_name().unwrap_or_default().to_string_lossy();
    Ok(json!({"file": name, "bytes": bytes, "header_sha256": hex::encode(Sha256::digest(described.to_bytes()?))}))
}

/// Before any run is spent. An existing file is never replaced.
fn check_writable(path: &Path) -> Result<()> {
    ensure!(!path.exists(), "{} exists: choose another name, or remove it", path.display());
    fs::File::create_new(path)
        .and_then(|_| fs::remove_file(path))
        .with_context(|| format!("cannot write {}", path.display()))
}

pub fn run(args: &Args) -> Result<()> {
    let (model, workload, now) = (Gguf::read_whole(&args.model)?, args.workload()?, SystemTime::UNIX_EPOCH.elapsed()?);
    let records = crate::cache_directory()?.join("records");
    fs::create_dir_all(&records)?;
    let path = args.record.clone().unwrap_or_else(|| records.join(format!("{}.json", now.as_millis())));
    [Some(&path), args.plot.as_ref()].into_iter().flatten().try_for_each(|path| check_writable(path))?;
    let (arms, machine, busy) = (args.arms(&args.programs.obtain()?)?, Machine::describe(), busy_cores());
    ensure!(
        args.force || busy < MOST_BUSY_CORES,
        "the machine is busy: {busy:.1} cores are in use. Stop that work, or add --force"
    );

    let mut ballast = args.free_mib.map(Ballast::leave).transpose()?;
    let comparisons = args
        .levels
        .iter()
        .map(|&level| args.compare(&model, arms.clone(), &workload, level, &mut ballast))
        .collect::<Result<Vec<_>>>()?;

    let verdicts: Vec<Verdict> =
        comparisons.iter().flat_map(|found| &found.arms).filter_map(|arm| arm.verdict).collect();
    let verdict =
        [Verdict::Reject, Verdict::WithinNoise, Verdict::Promote].into_iter().find(|worst| verdicts.contains(worst));
    let stops_at = comparisons
        .iter()
        .filter(|found| found.arms[2].verdict != Some(Verdict::Promote))
        .map(|found| found.level)
        .min();
    let record = json!({
        "version": 1, "unix_time": now.as_secs(), "commit": commit(), "build": expert_arena::BUILD_ID,
        "model": identity(&model)?, "machine": machine, "busy_cores": busy, "free_mib": args.free_mib,
        "prompts": workload.prompts, "prompt_tokens": args.prompt_tokens, "tokens": args.tokens,
        "metric": args.metric, "outputs_had_to_agree": args.must_agree(), "levels": comparisons, "verdict": verdict,
        "speculation_stops_paying_at": args.draft.as_ref().and(stops_at),
    });
    fs::write(&path, serde_json::to_vec_pretty(&record)?)?;
    args.plot.iter().try_for_each(|plot| fs::write(plot, record::plot(&comparisons, args.metric)))?;
    args.output.print(&record, || {
        let mut parts: Vec<String> = comparisons.iter().map(Comparison::text).collect();
        parts.extend(args.draft.as_ref().map(|_| match stops_at {
            Some(level) => format!("Speculation no longer beats plain batching from {level} at once.\n"),
            None => "Speculation beats plain batching at every level that was tried.\n".to_owned(),
        }));
        parts.push(format!("Ratios are against the first arm, with 95% intervals. The record is {}", path.display()));
        parts.join("\n")
    })?;
    let has_faults = comparisons.iter().flat_map(|found| &found.arms).any(Arm::has_faults);
    ensure!(!has_faults, "some runs do not count. If the arms are meant to differ in output, add --inexact");
    Ok(())
}
