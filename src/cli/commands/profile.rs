//! `expert-arena profile`

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use crate::commands::bench::trial::{PROMPTS, request};
use crate::gguf::Gguf;
use crate::machine::{Disk, Machine};
use crate::planning::sizes::Sizes;
use crate::programs::Programs;
use crate::report::{Output, or_unknown, percent, rate, size, table};
use crate::server::Server;

/// Show where a generated token's time goes, beside the least that each part could take here
#[derive(clap::Args)]
pub struct Args {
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

fn text(stages: &[Stage], total: f64, hit_rate: f64) -> String {
    let millis = |seconds: f64| format!("{:.2}", 1000.0 * seconds);
    let row = |stage: &Stage| {
        let (limit, least) = (or_unknown(stage.limit_bytes_per_second, rate), or_unknown(stage.limit_seconds, millis));
        [
            stage.name.replace('_', " "),
            millis(stage.seconds),
            percent(stage.seconds / total),
            size(stage.bytes as u64),
            limit,
            least,
        ]
    };
    let heading = ["Per token", "ms", "Share", "Bytes", "Measured limit", "ms at the limit"].map(String::from);
    let rows: Vec<_> = [heading].into_iter().chain(stages.iter().map(row)).collect();
    format!(
        "{:.1} tokens a second, with a hit rate of {}. All measured.\n\n{}\nReads overlap compute, so the wait for them can be less than their time at the limit.",
        1.0 / total,
        percent(hit_rate),
        table(&rows)
    )
}

pub fn run(args: &Args) -> Result<()> {
    let model = Gguf::read_whole(&args.model)?;
    let sizes = Sizes::of(&model)?;
    ensure!(sizes.experts > 0, "{} has no experts, so there is no cache to profile", args.model.display());
    let program = args.programs.obtain()?;
    eprintln!("Measuring memory and disk bandwidth");
    let (memory, disk) =
        (Machine::describe().measure_memory(), Disk::measure(&args.model, true, sizes.read_bytes).ok());

    eprintln!("Loading the model, and generating {} tokens twice", args.tokens);
    let server = Server::for_measuring(
        &program,
        &model.paths[0],
        1,
        &[&["--expert-cache".to_owned()], &args.flags[..]].concat(),
    )?;
    let generate = |prompt: &Value, tokens: u32| {
        let mut body = request(prompt.clone(), tokens, false);
        body["cache_prompt"] = json!(true);
        server.post("/completion", &body)
    };
    let (warming, prompt) = (server.tokenize(PROMPTS[0])?, server.tokenize(PROMPTS[1])?);
    generate(&json!(warming), args.tokens)?;
    // All of the prompt but its last token goes first, so that only single tokens are left to measure.
    generate(&json!(prompt[..prompt.len() - 1]), 1)?;
    let before = server.get("/expert-cache")?;
    let reply = generate(&json!(prompt), args.tokens)?;
    let after = server.get("/expert-cache")?;
    ensure!(after.get("layers").is_some(), "the cache is not in use, as no experts are in host memory: add -- -cmoe");

    let timing = |name: &str| reply["timings"][name].as_f64().with_context(|| format!("the reply has no {name}"));
    let (tokens, at) = (timing("predicted_n")?, |stats: &Value, path: &str| {
        stats.pointer(path).and_then(Value::as_f64).unwrap_or(0.0)
    });
    let (total, per_token) = ((timing("prompt_ms")? + timing("predicted_ms")?) / 1000.0 / tokens, |path| {
        (at(&after, path) - at(&before, path)) / tokens
    });
    let stage = |name, seconds, bytes: f64, limit: Option<f64>| Stage {
        name,
        seconds,
        bytes,
        limit_bytes_per_second: limit,
        limit_seconds: limit.map(|limit| bytes / limit),
    };
    // Neither a device's limits nor an SSD tier's have been measured.
    let on_cpu = Some(memory).filter(|_| after.get("l1").is_none());
    let from_source = disk.map(|disk| disk.bytes_per_second).filter(|_| after.get("ssd").is_none());
    let mut stages = vec![
        stage(
            "disk_wait",
            per_token("/stall_seconds"),
            per_token("/source/bytes_read") + per_token("/ssd/bytes_read"),
            from_source,
        ),
        stage("upload", per_token("/l1/upload_seconds"), per_token("/l1/bytes_uploaded"), None),
        stage("expert_compute", per_token("/expert_seconds"), sizes.expert_bytes_per_token as f64, on_cpu),
    ];
    let rest = total - stages.iter().map(|stage| stage.seconds).sum::<f64>();
    stages.push(stage("the_rest", rest.max(0.0), sizes.dense_bytes_per_token as f64, on_cpu));
    let hit_rate = crate::server::hit_rate(&before, &after).unwrap_or(0.0);
    let report = json!({"tokens": tokens, "seconds_per_token": total, "hit_rate": hit_rate, "stages": stages});
    args.output.print(&report, || text(&stages, total, hit_rate))
}
