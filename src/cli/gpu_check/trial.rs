//! The same short requests with stock's placement, with as much L1 as fits, and with the least.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use expert_arena::internal::gguf::Gguf;
use serde_json::Value;

use super::race::{PROMPT_TOKENS, Race, Speeds};
use super::record::{GpuCheck, name_of};
use crate::completion::{Completion, PROMPTS};
use crate::machine::Machine;
use crate::planning::context::{self, Room};
use crate::planning::server_flags::ServerFlags;
use crate::planning::sizes::Sizes;
use crate::programs;
use crate::server::Server;

const L1: [&str; 3] = ["-ngl", "99", "-cmoe"];
const LEAST_CONTEXT: u64 = 512;
const TIMED_TOKENS: u32 = 96;
const TOKENS: u32 = 48;
/// A GPU rounds otherwise than the CPU, which now and then changes a route. Wrong weights differ by far more.
const MOST_MEAN_DIFFERENCE: f64 = 0.25;

/// Each token, with its log-probability.
type Answer = Vec<(u64, f64)>;

/// The server, the model, and the context that `serve` would give it, which decides how much of the device is left.
struct Trial<'a> {
    server: &'a Path,
    model: &'a Gguf,
    sizes: Sizes,
    context: u64,
}

fn answer_of(reply: &Value) -> Option<Answer> {
    let steps = reply["completion_probabilities"].as_array()?;
    steps.iter().map(|step| Some((step["id"].as_u64()?, step["logprob"].as_f64()?))).collect()
}

fn answers_of(server: &Server) -> Result<Vec<Answer>> {
    let mut answers = Vec::new();
    for text in PROMPTS {
        let prompts = vec![server.tokenize(text)?];
        let request = Completion { prompts, tokens: TOKENS, with_probabilities: true, ..Completion::default() };
        answers.push(answer_of(&server.complete(&request)?[0]).context("a probability is not a number")?);
    }
    Ok(answers)
}

/// The median over the prompts. Probabilities are left out, as they cost a sort of the vocabulary for each token.
fn median_rate(server: &Server, prompts: Vec<Vec<u64>>, tokens: u32, timing: &str) -> Result<f64> {
    let mut rates = Vec::new();
    for prompt in prompts {
        let replies = server.complete(&Completion { prompts: vec![prompt], tokens, ..Completion::default() })?;
        rates.push(replies[0]["timings"][timing].as_f64().context("a reply has no timings")?);
    }
    rates.sort_by(f64::total_cmp);
    Ok(rates[rates.len() / 2])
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

impl Trial<'_> {
    fn start(&self, placement: &[&str]) -> Result<Server> {
        let flags: Vec<_> = ["--expert-cache"].iter().chain(placement).map(|&flag| flag.to_owned()).collect();
        eprintln!("Generating with {}", flags.join(" "));
        Server::for_measuring(self.server, &self.model.paths[0], 1, self.context - 1, &flags)
    }

    /// Decode is timed on text that the cache has not seen. The first long prompt is the slowest, as it reads the model.
    fn speeds_of(&self, server: &Server) -> Result<Speeds> {
        let length = u64::from(PROMPT_TOKENS).min(self.context - 2) as usize;
        let long: Vec<_> = server.endless_tokens(&PROMPTS)?.take(length).collect();
        let prefill = median_rate(server, vec![long; 3], 1, "prompt_per_second")?;
        let unseen = PROMPTS.iter().map(|text| server.tokenize(&format!("Write a story that begins: {text}")));
        let decode = median_rate(server, unseen.collect::<Result<_>>()?, TIMED_TOKENS, "predicted_per_second")?;
        Ok(Speeds { decode, prefill })
    }

    fn compare(&self, check: &mut GpuCheck) -> Result<Race> {
        let server = self.start(&[])?;
        let without = answers_of(&server)?;
        let whole_layers = self.speeds_of(&server)?;
        check.decode_without_l1 = Some(whole_layers.decode);
        drop(server);

        let server = self.start(&[&L1[..], &["--expert-cache-l1-mib", "auto"]].concat())?;
        let with_most = answers_of(&server)?;
        let counters = server.get("/expert-cache")?;
        let has_used_l1 = counters["l1"]["misses"].as_u64() > Some(0);
        ensure!(has_used_l1, "there was no L1; a GPU that shares the machine's RAM needs none");
        check.link_bytes_per_second = counters["l1"]["link_bytes_per_second"].as_f64();
        let l1 = self.speeds_of(&server)?;
        check.decode_with_l1 = Some(l1.decode);
        drop(server);

        let top_k = self.model.layers.iter().map(|layer| layer.top_k).max().unwrap_or(1).to_string();
        let with_least = answers_of(&self.start(&[&L1[..], &["--expert-cache-l1-k", &top_k]].concat())?)?;

        let is_same = with_most == with_least;
        let difference = mean_difference(&with_most, &without);
        check.is_same_in_any_cache_state = Some(is_same);
        check.mean_difference_from_cpu = Some(difference);
        ensure!(is_same, "the output depends on L1's size");
        ensure!(difference <= MOST_MEAN_DIFFERENCE, "log-probabilities are {difference:.2} from stock's, on average");
        Ok(Race { model: check.model.clone(), expert_bytes: self.sizes.expert_bytes, whole_layers, l1 })
    }
}

/// Writes its record, whether or not it passes.
pub(crate) fn run(server: &Path, model: &Gguf) -> Result<GpuCheck> {
    let devices = programs::devices(server, None)?;
    ensure!(!devices.is_empty(), "{} finds no GPU", server.display());
    ensure!(!model.layers.is_empty(), "the model is dense, so it has nothing to put in L1");
    let mut check =
        GpuCheck::of(server, &devices).context("L1 needs the llama.cpp that `expert-arena setup` builds")?;
    check.model = name_of(model);
    check.races = GpuCheck::stored(server, &devices).map_or(Vec::new(), |earlier| earlier.races);
    check.races.retain(|race| race.model != check.model);

    let sizes = Sizes::of(model)?;
    let room = Room { ram: Machine::describe().available_memory_bytes, vram: programs::free_vram(&devices) };
    let context = context::choose(model, &sizes, &ServerFlags::default().usage()?, room).max(LEAST_CONTEXT);
    match (Trial { server, model, sizes, context }).compare(&mut check) {
        Ok(race) => check.races.push(race),
        Err(error) => check.failure = Some(format!("{error:#}")),
    }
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
