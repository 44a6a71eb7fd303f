//! One run of the prompts on a server, and whether it counts.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::completion::Completion;
use crate::counters::Counters;
use crate::server::Server;

const CANARY_TOKENS: u32 = 4;
/// When its answer must hold a given text.
const LONG_CANARY_TOKENS: u32 = 32;
/// Room for a prompt whose length is not known until a server has tokenized it.
const USUAL_PROMPT_TOKENS: u32 = 256;

pub(crate) struct Workload {
    pub prompts: Vec<String>,
    pub prompt_tokens: Option<u32>,
    pub tokens: u32,
    /// With none, each prompt stands alone.
    pub turns: Option<u32>,
    pub canary: String,
    pub canary_answer: Option<String>,
    /// The server gives none for drafted tokens, and they cost each engine a different time.
    pub with_probabilities: bool,
}

/// One prompt and reply of a conversation.
#[derive(Clone, Serialize)]
pub(crate) struct Turn {
    /// The conversation's tokens, up to the end of this prompt.
    pub depth: usize,
    pub first_token_seconds: f64,
    pub decode: Option<f64>,
}

#[derive(Clone, Serialize)]
pub(crate) struct Sample {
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
    /// Empty unless the run was a conversation.
    pub turns: Vec<Turn>,
    /// A hash of the token ids and their log-probabilities.
    pub output: String,
    /// Why it does not count.
    pub faults: Vec<String>,
}

/// The work of prefill or of decode, over a run.
#[derive(Default)]
struct Phase {
    tokens: f64,
    seconds: f64,
}

impl Phase {
    /// Replies that ran at once share their time, so the longest counts.
    fn add(&mut self, tokens: f64, milliseconds: &[f64]) {
        self.tokens += tokens;
        self.seconds += milliseconds.iter().copied().fold(0.0, f64::max) / 1000.0;
    }

    fn rate(&self) -> Option<f64> {
        (self.tokens > 0.0 && self.seconds > 0.0).then_some(self.tokens / self.seconds)
    }
}

#[derive(Default)]
struct Totals {
    prefill: Phase,
    decode: Phase,
    outputs: Vec<Value>,
    turns: Vec<Turn>,
    faults: Vec<String>,
}

fn timings(replies: &[Value], name: &str) -> Result<Vec<f64>> {
    replies.iter().map(|reply| reply["timings"][name].as_f64().context("a reply has no timings")).collect()
}

/// Its token ids, then each one's log-probability. A peer may give only its text.
fn output_of(reply: &Value) -> Vec<Value> {
    let mut output = vec![reply.get("tokens").unwrap_or(&reply["content"]).clone()];
    if let Some(steps) = reply["completion_probabilities"].as_array() {
        output.extend(steps.iter().map(|step| step["logprob"].clone()));
    }
    output
}

impl Totals {
    /// `replies` ran at once, and each was asked for `tokens` tokens.
    fn add(&mut self, replies: &[Value], tokens: u32) -> Result<()> {
        let is_whole = timings(replies, "predicted_n")?.iter().all(|&predicted| predicted == f64::from(tokens));
        ensure!(is_whole, "a reply was cut short: raise the context size with -- -c N");
        self.prefill.add(timings(replies, "prompt_n")?.iter().sum(), &timings(replies, "prompt_ms")?);
        // A reply's first token comes out of its prompt's batch, so it is no part of the decode time.
        self.decode.add(f64::from(tokens - 1) * replies.len() as f64, &timings(replies, "predicted_ms")?);
        self.outputs.extend(replies.iter().flat_map(output_of));
        Ok(())
    }

    /// The server must have kept just so many of each prompt's tokens from the request before.
    fn expect_cached(&mut self, request: &Completion, replies: &[Value], tokens: usize) -> Result<()> {
        for (prompt, computed) in request.prompts.iter().zip(timings(replies, "prompt_n")?) {
            let cached = prompt.len() as f64 - computed;
            if cached > tokens as f64 {
                self.faults.push("a prompt was partly cached".to_owned());
            } else if cached < tokens as f64 {
                self.faults.push("a turn computed its conversation again".to_owned());
            }
        }
        Ok(())
    }

    fn add_turn(&mut self, replies: &[Value], tokens: u32, depth: usize) -> Result<()> {
        let mut alone = Self::default();
        alone.add(replies, tokens)?;
        self.turns.push(Turn { depth, first_token_seconds: alone.prefill.seconds, decode: alone.decode.rate() });
        self.add(replies, tokens)
    }
}

impl Workload {
    /// In the model's chat template, and repeated or cut to the length that was asked for.
    fn prompt(&self, server: &Server, number: usize) -> Result<Vec<u64>> {
        let own = server.tokenize(&self.prompts[number % self.prompts.len()])?;
        let Some(length) = self.prompt_tokens else { return Ok(own) };
        Ok(own.into_iter().chain(server.endless_tokens(&self.prompts)?).take(length as usize).collect())
    }

    pub(crate) fn most_tokens_in_context(&self) -> u64 {
        let turn = self.prompt_tokens.unwrap_or(USUAL_PROMPT_TOKENS) + self.tokens;
        u64::from(turn) * u64::from(self.turns.unwrap_or(1))
    }

    /// `level` prompts go in each request, so that every run batches them alike.
    fn ask_each_prompt(&self, server: &Server, level: u32, totals: &mut Totals) -> Result<()> {
        for first in (0..self.prompts.len()).step_by(level as usize) {
            let numbers = first..first + level as usize;
            let prompts = numbers.map(|number| self.prompt(server, number)).collect::<Result<_>>()?;
            let request = self.request(prompts, self.tokens);
            let replies = server.complete(&request)?;
            totals.add(&replies, self.tokens)?;
            totals.expect_cached(&request, &replies, 0)?;
        }
        Ok(())
    }

    fn converse(&self, server: &Server, turns: u32, totals: &mut Totals) -> Result<()> {
        let mut conversation = Vec::new();
        for turn in 0..turns as usize {
            // A reply's last token has been sampled, and not yet computed.
            let computed = conversation.len().saturating_sub(1);
            conversation.extend(self.prompt(server, turn)?);
            let mut request = self.request(vec![conversation.clone()], self.tokens);
            request.reuses_cached_prompt = turn > 0;
            let replies = server.complete(&request)?;
            totals.add_turn(&replies, self.tokens, conversation.len())?;
            totals.expect_cached(&request, &replies, computed)?;
            conversation.extend(Vec::<u64>::deserialize(&replies[0]["tokens"])?);
        }
        Ok(())
    }

    fn request(&self, prompts: Vec<Vec<u64>>, tokens: u32) -> Completion {
        Completion { prompts, tokens, with_probabilities: self.with_probabilities, ..Completion::default() }
    }

    fn ask_canary(&self, server: &Server) -> Result<Value> {
        let tokens = if self.canary_answer.is_some() { LONG_CANARY_TOKENS } else { CANARY_TOKENS };
        let request = Completion { slot: Some(0), ..self.request(vec![server.tokenize(&self.canary)?], tokens) };
        Ok(server.complete(&request)?.remove(0))
    }

    fn canary_faults(&self, first: &Value, last: &Value) -> Vec<String> {
        let mut faults = Vec::new();
        if output_of(first) != output_of(last) {
            faults.push("the canary's answer changed during the run".to_owned());
        }
        if let Some(expected) = &self.canary_answer
            && !first["content"].as_str().is_some_and(|text| text.contains(expected))
        {
            faults.push("the canary's answer lacks the expected text".to_owned());
        }
        faults
    }

    pub(crate) fn run(&self, server: &Server, level: u32, round: u32) -> Result<Sample> {
        let started = Instant::now();
        let first_canary = self.ask_canary(server)?;
        let first_request_seconds = started.elapsed().as_secs_f64();

        // Stock has no such route.
        let read_counters = || server.get("/expert-cache").unwrap_or_default();
        let before = read_counters();
        let disk_before = server.bytes_read();
        let mut totals = Totals { outputs: output_of(&first_canary), ..Totals::default() };
        match self.turns {
            Some(turns) => self.converse(server, turns, &mut totals)?,
            None => self.ask_each_prompt(server, level, &mut totals)?,
        }
        let counters = Counters { before, after: read_counters() };
        let disk_after = server.bytes_read();

        let Totals { prefill, decode, outputs, turns, mut faults } = totals;
        if outputs.contains(&Value::Null) {
            faults.push("a probability is not a number".to_owned());
        }
        let last_canary = self.ask_canary(server)?;
        faults.extend(self.canary_faults(&first_canary, &last_canary));
        Ok(Sample {
            round,
            ready_seconds: server.ready_seconds,
            first_request_seconds,
            decode: decode.rate(),
            prefill: prefill.rate(),
            hit_rate: counters.hit_rate(),
            busy_seconds: decode.seconds + prefill.seconds,
            expert_seconds: counters.growth("/expert_seconds"),
            source_bytes: counters.growth("/source/bytes_read"),
            disk_bytes: disk_after.zip(disk_before).map(|(after, before)| after.saturating_sub(before)),
            peak_memory_bytes: server.peak_memory(),
            turns,
            output: hex::encode(&Sha256::digest(json!(outputs).to_string())[..8]),
            faults,
        })
    }
}
