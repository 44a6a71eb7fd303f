//! One run of the prompts on a server, and whether it counts.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::server::{Server, hit_rate};

pub const PROMPTS: [&str; 3] = [
    "Write a function that finds the longest run of equal items in a list, and explain how you would test it.",
    "A ferry leaves at ten past seven and takes fifty minutes. Plan a day on the island for two people with bicycles.",
    "Warum gefriert ein See von oben nach unten? Beschreibe es so, dass ein Kind es versteht.",
];
const CANARY_TOKENS: u32 = 4;

pub fn request(prompt: Value, tokens: u32, with_probabilities: bool) -> Value {
    json!({
        "prompt": prompt, "n_predict": tokens, "temperature": 0, "ignore_eos": true, "cache_prompt": false,
        "return_tokens": true, "n_probs": u8::from(with_probabilities),
    })
}

pub struct Workload {
    pub prompts: Vec<String>,
    pub prompt_tokens: Option<u32>,
    pub tokens: u32,
    pub canary: String,
    pub canary_answer: Option<String>,
    /// Drafts come with none.
    pub with_probabilities: bool,
}

#[derive(Clone, Serialize)]
pub struct Sample {
    pub round: u32,
    pub ready_seconds: f64,
    /// The canary, which takes the cold start and is left out of the rates.
    pub first_request_seconds: f64,
    /// Tokens a second, over all requests that ran at once.
    pub decode: Option<f64>,
    pub prefill: Option<f64>,
    pub hit_rate: Option<f64>,
    pub busy_seconds: f64,
    pub expert_seconds: Option<f64>,
    pub source_bytes: Option<f64>,
    /// By the system's count, so it covers page faults, and arms with no cache.
    pub disk_bytes: Option<u64>,
    pub peak_memory_bytes: Option<u64>,
    /// A hash of the token ids and their log-probabilities.
    pub output: String,
    /// Why it does not count.
    pub faults: Vec<String>,
}

fn output_of(reply: &Value) -> Vec<Value> {
    let steps = reply["completion_probabilities"].as_array().into_iter().flatten();
    [reply["tokens"].clone()].into_iter().chain(steps.map(|step| step["logprob"].clone())).collect()
}

impl Workload {
    /// In the model's chat template, or repeated to the length that was asked for.
    fn prompt(&self, server: &Server, number: usize) -> Result<Vec<u64>> {
        let mut tokens = server.tokenize(&self.prompts[number % self.prompts.len()])?;
        if let Some(length) = self.prompt_tokens {
            let all = self.prompts.iter().map(|text| server.tokenize(text)).collect::<Result<Vec<_>>>()?.concat();
            tokens = tokens.into_iter().chain(all.into_iter().cycle()).take(length as usize).collect();
        }
        Ok(tokens)
    }

    fn canary(&self, server: &Server) -> Result<Value> {
        let tokens = if self.canary_answer.is_some() { 8 * CANARY_TOKENS } else { CANARY_TOKENS };
        let mut body = request(json!(server.tokenize(&self.canary)?), tokens, self.with_probabilities);
        body["id_slot"] = json!(0);
        server.post("/completion", &body)
    }

    /// `level` prompts go in each request, so that every run batches them alike.
    pub fn run(&self, server: &Server, level: u32, round: u32) -> Result<Sample> {
        let started = Instant::now();
        let canary = self.canary(server)?;
        let first_request_seconds = started.elapsed().as_secs_f64();
        let (counters, level) = (|| server.get("/expert-cache").unwrap_or_default(), level as usize);
        let (before, mut outputs, mut faults) = (counters(), output_of(&canary), Vec::new());
        let read_before = server.bytes_read();
        // A reply's first token comes out of its prompt's batch, so it is no part of the decode time.
        let mut totals = [("predicted", level, 0.0, 0.0), ("prompt", 0, 0.0, 0.0)];
        for first in (0..self.prompts.len()).step_by(level) {
            let prompts =
                (first..first + level).map(|number| self.prompt(server, number)).collect::<Result<Vec<_>>>()?;
            let replies =
                match server.post("/completion", &request(json!(prompts), self.tokens, self.with_probabilities))? {
                    Value::Array(replies) => replies,
                    reply => vec![reply],
                };
            let timings = |name: String| {
                replies
                    .iter()
                    .map(|reply| reply["timings"][&name].as_f64())
                    .collect::<Option<Vec<_>>>()
                    .context("a reply has no timings")
            };
            ensure!(
                timings("predicted_n".into())? == vec![f64::from(self.tokens); level],
                "a reply was cut short: raise the context size with -- -c N"
            );
            for (phase, untimed, tokens, seconds) in &mut totals {
                *tokens += timings(format!("{phase}_n"))?.iter().sum::<f64>() - *untimed as f64;
                *seconds += timings(format!("{phase}_ms"))?.into_iter().fold(0.0, f64::max) / 1000.0;
            }
            faults.extend(
                timings("cache_n".into())?
                    .iter()
                    .any(|&cached| cached > 0.0)
                    .then(|| "a prompt was partly cached".to_owned()),
            );
            outputs.extend(replies.iter().flat_map(output_of));
        }
        let (after, read_after) = (counters(), server.bytes_read());
        let is_answered = self
            .canary_answer
            .as_ref()
            .is_none_or(|answer| canary["content"].as_str().is_some_and(|text| text.contains(answer)));
        for (is_wrong, fault) in [
            (outputs.contains(&Value::Null), "a probability is not a number"),
            (output_of(&self.canary(server)?) != output_of(&canary), "the canary's answer changed during the run"),
            (!is_answered, "the canary's answer lacks the expected text"),
        ] {
            faults.extend(is_wrong.then(|| fault.to_owned()));
        }
        let change = |path: &str| Some(after.pointer(path)?.as_f64()? - before.pointer(path)?.as_f64()?);
        let [decode, prefill] =
            totals.map(|(_, _, tokens, seconds)| Some(tokens / seconds).filter(|rate| rate.is_finite()));
        Ok(Sample {
            round,
            ready_seconds: server.ready_seconds,
            first_request_seconds,
            decode: decode.filter(|_| self.tokens > 1),
            prefill,
            hit_rate: hit_rate(&before, &after),
            busy_seconds: totals.iter().map(|(.., seconds)| seconds).sum(),
            expert_seconds: change("/expert_seconds"),
            source_bytes: change("/source/bytes_read"),
            disk_bytes: read_after.zip(read_before).map(|(after, before)| after.saturating_sub(before)),
            peak_memory_bytes: server.peak_memory(),
            output: hex::encode(&Sha256::digest(json!(outputs).to_string())[..8]),
            faults,
        })
    }
}
