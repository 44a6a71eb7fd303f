//! `expert-arena demo`

use std::io::Write;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::counters::Counters;
use crate::hub::{self, Name};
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
    let name = Name { repository: REPOSITORY.to_owned(), quantisation: None };
    // Before a build, which is a long wait for a refusal.
    if hub::find(&name)?.is_none() {
        hub::check_python()?;
    }
    if args.model_only {
        println!("{}", hub::fetch(&name)?.display());
        return Ok(());
    }
    let program = args.programs.obtain_any()?;
    let model = hub::fetch(&name)?;
    let flags = ["-c", "2048", "--expert-cache", "--expert-cache-l2-mib", BUDGET_MIB].map(String::from);
    let server = Server::start(&program, &model, &flags, None)?;

    println!("\n> {}\n", args.prompt);
    let request = json!({"messages": [{"role": "user", "content": args.prompt}], "temperature": 0, "max_tokens": 200});
    let mut timings = Value::Null;
    server.stream("/v1/chat/completions", request, |mut event| {
        print!("{}", event["choices"][0]["delta"]["content"].as_str().unwrap_or_default());
        if event["timings"].is_object() {
            timings = event["timings"].take();
        }
        Ok(std::io::stdout().flush()?)
    })?;
    println!("\n");

    let counters = Counters { before: json!({}), after: server.get("/expert-cache")? };
    println!(
        "A {} MiB model answered from a {BUDGET_MIB} MiB expert cache, at {:.1} tokens a second, with a hit rate of {}.",
        model.metadata()?.len() >> 20,
        timings["predicted_per_second"].as_f64().context("the reply has no timings")?,
        percent(counters.hit_rate().context("the cache was not used")?),
    );
    println!("To serve it: expert-arena serve {REPOSITORY}");
    Ok(())
}
