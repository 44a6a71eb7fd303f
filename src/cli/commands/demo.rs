//! `expert-arena demo`

use anyhow::{Context, Result};
use serde_json::json;

use crate::counters::Counters;
use crate::hub;
use crate::programs::Programs;
use crate::report::percent;
use crate::server::Server;

const REPOSITORY: &str = "ibm-granite/granite-3.1-1b-a400m-instruct";
const BUDGET_MIB: &str = "700";

/// Find or build llama.cpp, fetch a small MoE model, and answer a question from a cache that is smaller than the model
#[derive(clap::Args)]
pub(crate) struct Args {
    /// What to ask
    #[arg(long, default_value = "Why is the sea salty? Answer in three sentences.")]
    prompt: String,
    /// Only fetch and convert the model, and print its path
    #[arg(long)]
    model_only: bool,
    #[command(flatten)]
    programs: Programs,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    if args.model_only {
        println!("{}", hub::fetch(REPOSITORY)?.display());
        return Ok(());
    }
    let program = args.programs.obtain_any()?;
    let model = hub::fetch(REPOSITORY)?;
    let flags = ["-c", "2048", "--expert-cache", "--expert-cache-l2-mib", BUDGET_MIB].map(String::from);
    let server = Server::start(&program, &model, &flags, None)?;

    println!("\n> {}\n", args.prompt);
    let request = json!({"messages": [{"role": "user", "content": args.prompt}], "temperature": 0, "max_tokens": 200});
    let reply = server.post("/v1/chat/completions", &request)?;
    println!("{}\n", reply["choices"][0]["message"]["content"].as_str().context("the reply has no text")?.trim());

    let counters = Counters { before: json!({}), after: server.get("/expert-cache")? };
    println!(
        "A {} MiB model answered from a {BUDGET_MIB} MiB expert cache, at {:.1} tokens a second, with a hit rate of {}.",
        model.metadata()?.len() >> 20,
        reply["timings"]["predicted_per_second"].as_f64().context("the reply has no timings")?,
        percent(counters.hit_rate().context("the cache was not used")?),
    );
    println!("To serve it: expert-arena serve {REPOSITORY}");
    Ok(())
}
