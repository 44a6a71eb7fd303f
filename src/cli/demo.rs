//! `expert-arena demo`

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::host::pin::Pin;
use crate::process::lock;
use crate::python::Python;
use crate::server::Server;
use crate::setup;

const REPOSITORY: &str = "ibm-granite/granite-3.1-1b-a400m-instruct";
const FILE: &str = "granite-3.1-1b-a400m-instruct-Q8_0.gguf";
const BUDGET_MIB: &str = "700";

/// Build the host, fetch a small MoE model, and answer a question from a cache that is smaller than the model
#[derive(clap::Args)]
pub struct Args {
    /// What to ask
    #[arg(long, default_value = "Why is the sea salty? Answer in three sentences.")]
    prompt: String,
    /// Only fetch and convert the model, and print its path
    #[arg(long)]
    model_only: bool,
}

fn model() -> Result<PathBuf> {
    let models = crate::cache_directory()?.join("models");
    let path = models.join(FILE);
    let _lock = lock(&models)?;
    if !path.is_file() {
        let gguf_py = Pin::carried()?.tree()?.join("gguf-py");
        let python = Python::prepare()?;
        python.install("the converter's packages", include_str!("convert/requirements.txt").lines())?;
        eprintln!("Fetching {REPOSITORY} from Hugging Face (2.5 GiB), and converting it to Q8_0 (1.3 GiB)");
        let mut command = python.command();
        command.args(["-c", include_str!("convert/granite.py"), REPOSITORY]).arg(&path);
        // The script is run from the models folder, so that nothing in the user's own can shadow its imports.
        let status = command.env("PYTHONPATH", gguf_py).current_dir(&models).stdout(std::io::stderr()).status()?;
        ensure!(status.success(), "the model could not be fetched and converted ({status})");
    }
    Ok(path)
}

pub fn run(args: &Args) -> Result<()> {
    if args.model_only {
        println!("{}", model()?.display());
        return Ok(());
    }
    let program = setup::server()?;
    let model = model()?;
    let flags = ["-c", "2048", "--expert-cache", "--expert-cache-l2-mib", BUDGET_MIB];
    let mut command = Command::new(&program);
    command.arg("-m").arg(&model).args(flags);
    let server = Server::start(command)?;

    println!("\n> {}\n", args.prompt);
    let request = json!({"messages": [{"role": "user", "content": args.prompt}], "temperature": 0, "max_tokens": 200});
    let reply = server.post("/v1/chat/completions", &request)?;
    println!("{}\n", reply["choices"][0]["message"]["content"].as_str().context("the reply has no text")?.trim());

    let stats = server.get("/expert-cache")?;
    let number = |value: &serde_json::Value| value.as_f64().context("a counter is missing");
    let (hits, misses) = (number(&stats["l2"]["hits"])?, number(&stats["l2"]["misses"])?);
    println!(
        "A {} MiB model answered from a {BUDGET_MIB} MiB expert cache, at {:.1} tokens a second, with a hit rate of {:.1}%.",
        model.metadata()?.len() >> 20,
        number(&reply["timings"]["predicted_per_second"])?,
        100.0 * hits / (hits + misses),
    );
    println!("To serve it:\n  \"{}\" -m \"{}\" {}", program.display(), model.display(), flags.join(" "));
    Ok(())
}
