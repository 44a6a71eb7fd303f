//! The same short requests with no L1, with the least, and with as much as fits.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use expert_arena::internal::gguf::Gguf;
use serde_json::Value;

use super::record::GpuCheck;
use crate::completion::{Completion, PROMPTS};
use crate::programs;
use crate::server::Server;

const TOKENS: u32 = 48;
/// A GPU rounds otherwise than the CPU, which now and then changes a route. Wrong weights differ by far more.
const MOST_MEAN_DIFFERENCE: f64 = 0.25;

/// Each token, with its log-probability.
type Answer = Vec<(u64, f64)>;

struct Run {
    answers: Vec<Answer>,
    decode: f64,
}

fn answer_of(reply: &Value) -> Option<Answer> {
    let steps = reply["completion_probabilities"].as_array()?;
    steps.iter().map(|step| Some((step["id"].as_u64()?, step["logprob"].as_f64()?))).collect()
}

fn run_with(server: &Path, model: &Gguf, l1_flags: &[&str]) -> Result<Run> {
    let flags = [&["-ngl", "99", "-cmoe", "--expert-cache"], l1_flags].concat();
    eprintln!("Generating with {}", flags.join(" "));
    let flags: Vec<_> = flags.into_iter().map(String::from).collect();
    let server = Server::for_measuring(server, &model.paths[0], 1, 0, &flags)?;
    let mut run = Run { answers: Vec::new(), decode: 0.0 };
    for text in PROMPTS {
        let prompts = vec![server.tokenize(text)?];
        let request = Completion { prompts, tokens: TOKENS, with_probabilities: true, ..Completion::default() };
        let reply = server.complete(&request)?.remove(0);
        run.answers.push(answer_of(&reply).context("a probability is not a number")?);
        // The last counts, as the caches are warmest then.
        run.decode = reply["timings"]["predicted_per_second"].as_f64().context("a reply has no timings")?;
    }
    let has_used_l1 = server.get("/expert-cache")?["l1"]["misses"].as_u64() > Some(0);
    ensure!(has_used_l1 || l1_flags.is_empty(), "there was no L1; a GPU that shares the machine's RAM needs none");
    Ok(run)
}

/// Up to and with the first token that differs, since only until then was the context the same.
fn mean_difference(ours: &[Answer], theirs: &[Answer]) -> f64 {
    let mut differences = Vec::new();
    for (ours, theirs) in ours.iter().zip(theirs) {
        for ((our_token, our_logprob), (their_token, their_logprob)) in ours.iter().zip(theirs) {
            differences.push((our_logprob - their_logprob).abs());
            if our_token != their_token {
                break;
            }
        }
    }
    differences.iter().sum::<f64>() / differences.len() as f64
}

fn compare(server: &Path, model: &Gguf, check: &mut GpuCheck) -> Result<()> {
    let without = run_with(server, model, &[])?;
    check.decode_without_l1 = Some(without.decode);
    let most = run_with(server, model, &["--expert-cache-l1-mib", "auto"])?;
    check.decode_with_l1 = Some(most.decode);
    let top_k = model.layers.iter().map(|layer| layer.top_k).max().unwrap_or(1);
    let least = run_with(server, model, &["--expert-cache-l1-k", &top_k.to_string()])?;

    let is_same = most.answers == least.answers;
    let difference = mean_difference(&most.answers, &without.answers);
    check.is_same_in_any_cache_state = Some(is_same);
    check.mean_difference_from_cpu = Some(difference);
    ensure!(is_same, "the output depends on L1's size");
    ensure!(difference <= MOST_MEAN_DIFFERENCE, "log-probabilities are {difference:.2} from the CPU's, on average");
    Ok(())
}

/// Writes its record, whether or not it passes.
pub(crate) fn run(server: &Path, model: &Gguf) -> Result<GpuCheck> {
    let devices = programs::devices(server)?;
    ensure!(!devices.is_empty(), "{} finds no GPU", server.display());
    ensure!(!model.layers.is_empty(), "the model is dense, so it has nothing to put in L1");
    let mut check =
        GpuCheck::of(server, &devices).context("L1 needs the llama.cpp that `expert-arena setup` builds")?;
    check.model = model.paths[0].file_name().unwrap_or_default().to_string_lossy().into_owned();
    check.failure = compare(server, model, &mut check).err().map(|error| format!("{error:#}"));
    check.passed = check.failure.is_none();
    check.save()?;
    Ok(check)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_are_compared_only_while_their_contexts_are_the_same() {
        let ours = [vec![(1, -1.0), (2, -2.0), (3, -9.0)]];
        let theirs = [vec![(1, -1.5), (7, -1.0), (3, -0.5)]];
        assert_eq!(mean_difference(&ours, &theirs), 0.75);
    }
}
