//! `expert-arena profile`

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::Value;

use crate::completion::{Completion, PROMPTS};
use crate::counters::Counters;
use crate::gguf::Gguf;
use crate::machine::{Disk, Machine, rates};
use crate::planning::sizes::Sizes;
use crate::programs::Programs;
use crate::report::{Output, or_unknown, percent, rate, size, table};
use crate::server::Server;

/// Show where a generated token's time goes, beside the least that each part could take here
#[derive(clap::Args)]
pub(crate) struct Args {
    /// A GGUF file
    model: PathBuf,
    /// Tokens to measure, after as many have warmed the cache
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u32).range(2..=1024))]
    tokens: u32,
    #[command(flatten)]
    programs: Programs,
    #[command(flatten)]
    output: Output,
    /// Flags for llama-server, such as --expert-cache-l2-mib 700
    #[arg(last = true, value_name = "FLAGS")]
    flags: Vec<String>,
}

/// For one token.
#[derive(Serialize)]
struct Stage {
    name: &'static str,
    seconds: f64,
    bytes: f64,
    /// The measured bandwidth that bounds it, and the time that its bytes take at that rate.
    limit_bytes_per_second: Option<f64>,
    limit_seconds: Option<f64>,
}

impl Stage {
    fn new(name: &'static str, seconds: f64, bytes: f64, limit: Option<f64>) -> Self {
        Self { name, seconds, bytes, limit_bytes_per_second: limit, limit_seconds: limit.map(|limit| bytes / limit) }
    }
}

#[derive(Serialize)]
struct Profile {
    tokens: f64,
    seconds_per_token: f64,
    hit_rate: f64,
    stages: Vec<Stage>,
}

impl Profile {
    fn text(&self) -> String {
        let millis = |seconds: f64| format!("{:.2}", 1000.0 * seconds);
        let row = |stage: &Stage| {
            [
                stage.name.replace('_', " "),
                millis(stage.seconds),
                percent(stage.seconds / self.seconds_per_token),
                size(stage.bytes as u64),
                or_unknown(stage.limit_bytes_per_second, rate),
                or_unknown(stage.limit_seconds, millis),
            ]
        };
        let heading = ["Per token", "ms", "Share", "Bytes", "Measured limit", "ms at the limit"];
        format!(
            "{:.1} tokens a second, with a hit rate of {}. All measured.\n\n{}\n\
             Reads overlap compute, so the wait for them can be less than their time at the limit.",
            1.0 / self.seconds_per_token,
            percent(self.hit_rate),
            table(heading, self.stages.iter().map(row))
        )
    }
}

/// A run of single tokens from a warm cache.
struct Decode {
    tokens: f64,
    seconds: f64,
    counters: Counters,
}

fn generate(server: &Server, prompt: &[u64], tokens: u32) -> Result<Value> {
    let request =
        Completion { prompts: vec![prompt.to_vec()], tokens, reuses_cached_prompt: true, ..Completion::default() };
    Ok(server.complete(&request)?.remove(0))
}

impl Decode {
    fn measure(server: &Server, tokens: u32) -> Result<Self> {
        generate(server, &server.tokenize(PROMPTS[0])?, tokens)?;
        let prompt = server.tokenize(PROMPTS[1])?;
        // All of the prompt but its last token goes first, so that only single tokens are left to measure.
        generate(server, &prompt[..prompt.len() - 1], 1)?;
        let before = server.get("/expert-cache")?;
        let reply = generate(server, &prompt, tokens)?;
        let after = server.get("/expert-cache")?;
        ensure!(after.get("layers").is_some(), "the cache is not in use, as no experts are in RAM: add -- -cmoe");
        let timing = |name: &str| reply["timings"][name].as_f64().with_context(|| format!("the reply has no {name}"));
        Ok(Self {
            tokens: timing("predicted_n")?,
            seconds: (timing("prompt_ms")? + timing("predicted_ms")?) / 1000.0,
            counters: Counters { before, after },
        })
    }

    /// `memory_rate` is in bytes a second.
    fn profile(&self, sizes: &Sizes, memory_rate: f64, disk: Option<Disk>) -> Profile {
        let per_token = |pointer| self.counters.growth(pointer).unwrap_or(0.0) / self.tokens;
        let has_tier = |name: &str| self.counters.after.get(name).is_some();
        // Neither a device's limits nor an SSD tier's have been measured.
        let compute_limit = if has_tier("l1") { None } else { Some(memory_rate) };
        let read_limit = if has_tier("ssd") { None } else { disk.map(|disk| disk.bytes_per_second) };
        let bytes_read = per_token("/source/bytes_read") + per_token("/ssd/bytes_read");
        let mut stages = vec![
            Stage::new("disk_wait", per_token("/stall_seconds"), bytes_read, read_limit),
            Stage::new("upload", per_token("/l1/upload_seconds"), per_token("/l1/bytes_uploaded"), None),
            Stage::new(
                "expert_compute",
                per_token("/expert_seconds"),
                sizes.expert_bytes_per_token as f64,
                compute_limit,
            ),
        ];
        let seconds_per_token = self.seconds / self.tokens;
        let rest = seconds_per_token - stages.iter().map(|stage| stage.seconds).sum::<f64>();
        stages.push(Stage::new("the_rest", rest.max(0.0), sizes.dense_bytes_per_token as f64, compute_limit));
        Profile { tokens: self.tokens, seconds_per_token, hit_rate: self.counters.hit_rate().unwrap_or(0.0), stages }
    }
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let model = Gguf::read_whole(&args.model)?;
    model.warn_of_holes();
    let sizes = Sizes::of(&model)?;
    ensure!(sizes.experts > 0, "{} has no experts, so there is no cache to profile", args.model.display());
    let program = args.programs.obtain()?;
    eprintln!("Measuring memory and disk bandwidth");
    let memory_rate = rates::memory(&Machine::describe());
    let disk = Disk::measure_on(&args.model, sizes.read_bytes).ok();

    eprintln!("Loading the model, and generating {} tokens twice", args.tokens);
    let mut flags = vec!["--expert-cache".to_owned()];
    flags.extend_from_slice(&args.flags);
    let server = Server::for_measuring(&program, &model.paths[0], 1, &flags)?;
    let profile = Decode::measure(&server, args.tokens)?.profile(&sizes, memory_rate, disk);
    args.output.print(&profile, || profile.text())
}
