//! `expert-arena profile`

mod report;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::completion::{Completion, PROMPTS};
use crate::counters::Counters;
use crate::machine::{Disk, Machine, rates};
use crate::planning::first_token::BATCH_TOKENS;
use crate::planning::sizes::Sizes;
use crate::planning::speed;
use crate::programs::Programs;
use crate::report::Output;
use crate::server::Server;
use expert_arena::internal::gguf::Gguf;
use report::{DraftProfile, Profile, PromptProfile, Stage};

/// Show where a generated token's time goes, and a prompt's, beside the least that each part could take here
#[derive(clap::Args)]
pub(crate) struct Args {
    /// A GGUF file, or a Hugging Face name such as OWNER/NAME:Q4_K_M
    model: PathBuf,
    /// Tokens to measure, after as many have warmed the cache
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u32).range(2..=1024))]
    tokens: u32,
    /// The length of the prompt to measure, cut to fit the context, or 0 for none
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = clap::value_parser!(u32).range(..=1 << 20))]
    prompt_tokens: u32,
    #[command(flatten)]
    programs: Programs,
    #[command(flatten)]
    output: Output,
    /// Flags for llama-server, such as --expert-cache-l2-mib 700
    #[arg(last = true, value_name = "FLAGS")]
    flags: Vec<String>,
}

/// The last token of a context is never filled, and the reply needs one.
const RESERVED_TOKENS: u64 = 2;

/// The bytes that some work multiplies, and the rates that bound it, in bytes a second.
struct Bounds {
    expert_bytes: f64,
    dense_bytes: f64,
    products: f64,
    disk: Option<f64>,
}

/// One request, and what the server's counters did meanwhile.
struct Measurement {
    reply: Value,
    counters: Counters,
}

fn generate(server: &Server, prompt: &[u64], tokens: u32) -> Result<Value> {
    let request =
        Completion { prompts: vec![prompt.to_vec()], tokens, reuses_cached_prompt: true, ..Completion::default() };
    Ok(server.complete(&request)?.remove(0))
}

impl Measurement {
    fn of(server: &Server, request: impl FnOnce() -> Result<Value>) -> Result<Self> {
        let before = server.get("/expert-cache")?;
        let reply = request()?;
        let after = server.get("/expert-cache")?;
        ensure!(after.get("layers").is_some(), "the cache is not in use, as no experts are in RAM: add -- -cmoe");
        Ok(Self { reply, counters: Counters { before, after } })
    }

    /// A run of single tokens from a warm cache.
    fn of_decode(server: &Server, tokens: u32) -> Result<Self> {
        generate(server, &server.tokenize(PROMPTS[0])?, tokens)?;
        let prompt = server.tokenize(PROMPTS[1])?;
        // All of the prompt but its last token goes first, so that only single tokens are left to measure.
        generate(server, &prompt[..prompt.len() - 1], 1)?;
        Self::of(server, || generate(server, &prompt, tokens))
    }

    fn of_prompt(server: &Server, tokens: u32) -> Result<Self> {
        let context = server.get("/props")?["default_generation_settings"]["n_ctx"].as_u64();
        let room = context.context("/props has no context size")?.saturating_sub(RESERVED_TOKENS);
        let prompt = server.endless_tokens(&PROMPTS)?.take(room.min(tokens.into()) as usize).collect();
        let request = Completion { prompts: vec![prompt], tokens: 1, ..Completion::default() };
        Self::of(server, || Ok(server.complete(&request)?.remove(0)))
    }

    fn timing(&self, name: &str) -> Result<f64> {
        self.reply["timings"][name].as_f64().with_context(|| format!("the reply has no {name}"))
    }

    fn seconds(&self) -> Result<f64> {
        Ok((self.timing("prompt_ms")? + self.timing("predicted_ms")?) / 1000.0)
    }

    fn growth(&self, pointer: &str) -> f64 {
        self.counters.growth(pointer).unwrap_or(0.0)
    }

    fn bytes_read(&self) -> f64 {
        self.growth("/source/bytes_read") + self.growth("/ssd/bytes_read")
    }

    /// For one of `parts` equal parts of the request.
    fn stages(&self, parts: f64, bounds: &Bounds) -> Result<Vec<Stage>> {
        let share_of = |pointer| self.growth(pointer) / parts;
        let has_tier = |name: &str| self.counters.after.get(name).is_some();
        // Neither a device's limits nor an SSD tier's have been measured.
        let compute_limit = if has_tier("l1") { None } else { Some(bounds.products) };
        let read_limit = if has_tier("ssd") { None } else { bounds.disk };
        let mut stages = vec![
            Stage::new("disk_wait", share_of("/stall_seconds"), self.bytes_read() / parts, read_limit),
            Stage::new("upload", share_of("/l1/upload_seconds"), share_of("/l1/bytes_uploaded"), None),
            Stage::new("expert_compute", share_of("/expert_seconds"), bounds.expert_bytes, compute_limit),
        ];
        let rest = self.seconds()? / parts - stages.iter().map(|stage| stage.seconds).sum::<f64>();
        stages.push(Stage::new("the_rest", rest.max(0.0), bounds.dense_bytes, compute_limit));
        Ok(stages)
    }

    /// Over the warming answer too, as a verdict needs more steps than one short answer may have.
    fn drafts(&self) -> Option<DraftProfile> {
        let drafts = &self.counters.after["drafts"];
        let speed = drafts["plain_seconds"].as_f64()? / drafts["seconds"].as_f64()?;
        Some(DraftProfile { speed, are_losing: drafts["are_losing"].as_bool()? })
    }

    /// `products` and `disk` are in bytes a second.
    fn as_decode(&self, sizes: &Sizes, products: f64, disk: Option<f64>) -> Result<Profile> {
        let tokens = self.timing("predicted_n")?;
        let expert_bytes = sizes.expert_bytes_per_token as f64;
        let dense_bytes = sizes.dense_bytes_per_token as f64;
        Ok(Profile {
            tokens,
            seconds_per_token: self.seconds()? / tokens,
            hit_rate: self.counters.hit_rate().unwrap_or(0.0),
            stages: self.stages(tokens, &Bounds { expert_bytes, dense_bytes, products, disk })?,
            drafts: self.drafts(),
            prompt: None,
        })
    }

    fn as_prompt(&self, sizes: &Sizes, products: f64, disk: Option<f64>) -> Result<PromptProfile> {
        let tokens = self.timing("prompt_n")?;
        let expert_bytes = tokens * sizes.expert_bytes_per_token as f64;
        let dense_bytes = tokens * sizes.block_bytes_per_token as f64;
        Ok(PromptProfile {
            tokens,
            seconds: self.seconds()?,
            reads_of_experts: self.bytes_read() / sizes.expert_bytes as f64,
            stages: self.stages(1.0, &Bounds { expert_bytes, dense_bytes, products, disk })?,
        })
    }
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let model = Gguf::read_whole(&crate::hub::file_of(&args.model)?)?;
    model.warn_of_holes();
    let sizes = Sizes::of(&model)?;
    ensure!(sizes.experts > 0, "{} has no experts, so there is no cache to profile", args.model.display());
    let program = args.programs.obtain()?;
    eprintln!("Measuring the disk, the memory and the kernels");
    let machine = Machine::describe();
    let memory_rate = rates::memory(&machine);
    let batch_rate = speed::product_rate(&machine, &sizes, memory_rate, rates::arithmetic(&machine), BATCH_TOKENS);
    let disk_rate = Disk::measure_on(&model.paths[0], sizes.read_bytes).ok().map(|disk| disk.bytes_per_second);

    eprintln!("Loading the model, and generating {} tokens twice", args.tokens);
    let mut flags = vec!["--expert-cache".to_owned()];
    flags.extend_from_slice(&args.flags);
    let longest = u64::from(args.prompt_tokens) + RESERVED_TOKENS;
    let server = Server::for_measuring(&program, &model.paths[0], 1, longest, &flags)?;
    let mut profile = Measurement::of_decode(&server, args.tokens)?.as_decode(&sizes, memory_rate, disk_rate)?;
    if args.prompt_tokens > 0 {
        eprintln!("Computing a prompt");
        let prompt = Measurement::of_prompt(&server, args.prompt_tokens)?;
        profile.prompt = Some(prompt.as_prompt(&sizes, batch_rate, disk_rate)?);
    }
    args.output.print(&profile, || profile.text())
}
