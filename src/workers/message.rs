//! Messages, as JSON. A server asks, and a worker replies with a `Reply` of the type that each request names.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::engine::policy::host_memory::RamUse;
use crate::sizing::one_pass::PassSize;
use crate::{Code, Error, MAX_BATCH_IDS, MAX_LAYERS, MAX_PARTS};

pub(crate) const MOST_MESSAGE_BYTES: usize = 4 << 20;
/// So many fit a message, however large their numbers are.
pub(crate) const MOST_RUNS: usize = MOST_MESSAGE_BYTES / 32;
/// Far above any machine's memory, and low enough that sums cannot overflow.
const MOST_BYTES: u64 = 1 << 50;
const MOST_TOKENS: u64 = MAX_BATCH_IDS as u64;

#[derive(Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) enum Request {
    /// For the worker's `BUILD_ID`. Every build must understand this one.
    Greet,
    /// For a `Description`.
    Describe,
    /// For an `Opened`. It comes once in a connection, when the buffer for the worker's layers exists.
    Open(Opening),
    /// For nothing. The buffers are all there now, so the arena can be sized.
    Start { ram: RamUse, micro_batch_tokens: u32 },
    /// For nothing, once the graph before it has been computed. It brings any failure since the step began.
    Await,
    /// For a `PassVerdict`.
    JudgePass(PassSize),
    /// For a `PassTime`.
    TimePass,
    /// For nothing.
    BeginPass(PassSize),
    /// For a `MachineStats`.
    Count,
    /// It has no reply, and so costs no round trip.
    Order(Order),
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) enum Order {
    BeginStep {
        tokens: u32,
        is_dry_run: bool,
    },
    CheckDraft,
    EndStep {
        is_generated: bool,
    },
    StoreCarry {
        offset: u64,
        from: Span,
    },
    LoadCarry {
        offset: u64,
        to: Span,
    },
    /// An attention mask is megabytes of a few long runs, and a pass needs it again at each layer.
    Fill {
        address: u64,
        runs: Vec<Run>,
    },
}

/// Addresses in the worker's memory.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[repr(C)]
pub(crate) struct Span {
    pub address: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(from = "[u32; 2]", into = "[u32; 2]")]
#[repr(C)]
pub(crate) struct Run {
    pub word: u32,
    pub repeats: u32,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Opening {
    pub experts: Vec<PlacedExperts>,
    /// Where the other weights of its layers will be put.
    pub dense: Span,
    pub top_k_by_block: Vec<u32>,
    pub gating: u32,
    pub checks_tensors: bool,
}

/// A tensor of experts. Graphs know it by its address, where no memory is ever touched.
#[derive(Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PlacedExperts {
    pub name: String,
    pub kind: u32,
    pub shape: [u64; 3],
    pub address: u64,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Opened {
    /// In the order of `Opening::experts`.
    pub proofs: Vec<Proof>,
    /// What decides its bits, besides its build.
    pub arithmetic: String,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Proof {
    pub file: String,
    pub digest: String,
}

pub(crate) type Reply<T> = std::result::Result<T, Refusal>;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Refusal {
    pub cause: String,
    /// The same request may then work later.
    pub is_out_of_memory: bool,
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        let code = error.downcast_ref().map(Error::code);
        Self { cause: format!("{error:#}"), is_out_of_memory: code == Some(Code::OutOfMemory) }
    }
}

impl Refusal {
    pub(crate) fn to_error(&self) -> Error {
        let code = if self.is_out_of_memory { Code::OutOfMemory } else { Code::Device };
        Error::new(code, &self.cause)
    }
}

impl From<[u32; 2]> for Run {
    fn from([word, repeats]: [u32; 2]) -> Self {
        Self { word, repeats }
    }
}

impl From<Run> for [u32; 2] {
    fn from(run: Run) -> Self {
        [run.word, run.repeats]
    }
}

impl Span {
    /// What the runs fill. A message cannot hold so many that their sum overflows.
    pub(crate) fn of_runs(address: u64, runs: &[Run]) -> Self {
        let words: u64 = runs.iter().map(|run| u64::from(run.repeats)).sum();
        Self { address, bytes: words * size_of::<u32>() as u64 }
    }

    /// Fails unless all of it lies in one of the buffers.
    pub(crate) fn check_within(self, buffers: &[Self]) -> Result<()> {
        let is_within = |buffer: &Self| {
            let offset = self.address.checked_sub(buffer.address);
            let room = offset.and_then(|offset| buffer.bytes.checked_sub(offset));
            room.is_some_and(|room| self.bytes <= room)
        };
        ensure!(
            buffers.iter().any(is_within),
            "{} bytes at {:#x} are in none of its buffers",
            self.bytes,
            self.address
        );
        Ok(())
    }
}

fn check_limit(what: &str, values: &[u64], most: u64) -> Result<()> {
    for value in values {
        ensure!(*value <= most, "{value} {what} are too many: the limit is {most}");
    }
    Ok(())
}

impl Opening {
    fn check(&self, buffers: &[Span]) -> Result<()> {
        check_limit("tensors", &[self.experts.len() as u64], (MAX_LAYERS * MAX_PARTS) as u64)?;
        check_limit("blocks", &[self.top_k_by_block.len() as u64], MAX_LAYERS as u64)?;
        self.dense.check_within(buffers)?;
        let mut names = BTreeSet::new();
        let mut addresses = BTreeSet::new();
        for PlacedExperts { name, address, .. } in &self.experts {
            Span { address: *address, bytes: 1 }.check_within(buffers)?;
            ensure!(names.insert(name) && addresses.insert(address), "{name:?} or its address is given twice");
        }
        Ok(())
    }
}

impl Order {
    fn check(&self, buffers: &[Span]) -> Result<()> {
        match self {
            Self::BeginStep { tokens, .. } => check_limit("tokens", &[u64::from(*tokens)], MOST_TOKENS),
            Self::CheckDraft | Self::EndStep { .. } => Ok(()),
            Self::StoreCarry { offset, from: span } | Self::LoadCarry { offset, to: span } => {
                check_limit("bytes", &[*offset], MOST_BYTES)?;
                span.check_within(buffers)
            }
            Self::Fill { address, runs } => Span::of_runs(*address, runs).check_within(buffers),
        }
    }
}

impl Request {
    /// Every size in what it returns is within its limit, and every span within one of `buffers`.
    pub(crate) fn parse(bytes: &[u8], buffers: &[Span]) -> Result<Self> {
        check_limit("bytes", &[bytes.len() as u64], MOST_MESSAGE_BYTES as u64)?;
        let request: Self = serde_json::from_slice(bytes)?;
        match &request {
            Self::Greet | Self::Describe | Self::Await | Self::TimePass | Self::Count => {}
            Self::Open(opening) => opening.check(buffers)?,
            Self::Start { ram, micro_batch_tokens } => {
                check_limit("bytes", &[ram.weight_bytes, ram.kv_cache_bytes, ram.compute_bytes], MOST_BYTES)?;
                check_limit("tokens", &[u64::from(*micro_batch_tokens)], MOST_TOKENS)?;
            }
            Self::JudgePass(size) | Self::BeginPass(size) => {
                check_limit("bytes", &[size.carry_bytes, size.record_bytes], MOST_BYTES)?;
            }
            Self::Order(order) => order.check(buffers)?,
        }
        Ok(request)
    }
}
