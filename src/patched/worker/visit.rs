//! One server's connection. All of it runs on the RPC server's one thread, which also starts the graphs.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::{graph, station};
use crate::engine::experts::Stream;
use crate::engine::ggml::Object;
use crate::engine::load::{Claims, OpenModel, Stated};
use crate::engine::policy::host_memory::{HostUse, RamUse};
use crate::gguf::{experts, tensor};
use crate::patched::target::{self, Loaded, Target};
use crate::patched::{pass, process, step};
use crate::telemetry::MachineStats;
use crate::workers::digests;
use crate::workers::message::{Opened, Opening, Order, PlacedExperts, Proof, Refusal, Reply, Request, Run, Span};
use crate::{BUILD_ID, os};

/// For the graph in hand to end, on top of the time that the arena may take to write to its SSD tier.
const TIME_TO_STOP: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(10);

static HAS_MODEL: AtomicBool = AtomicBool::new(false);
static IS_STOPPING: AtomicBool = AtomicBool::new(false);

thread_local! {
    static VISIT: RefCell<Visit> = RefCell::default();
}

#[derive(Default)]
struct Visit {
    /// By the addresses that the server has given them.
    claims: Claims,
    /// It is kept between steps, since its session learns from the routes that it sees.
    stream: Option<Arc<Stream>>,
    is_in_step: bool,
    /// Of an order, which has no reply to bring it.
    failure: Option<Refusal>,
}

fn opened_target() -> Result<Arc<Target>> {
    target::current().context("no model has been opened")
}

fn find(model: &OpenModel, placed: &PlacedExperts) -> Result<tensor::Tensor> {
    let PlacedExperts { name, kind, shape, .. } = placed;
    let is_wanted = |stored: &&tensor::Tensor| stored.name == *name && experts::is_experts(stored);
    let stored = model.gguf.tensors.iter().find(is_wanted);
    let stored =
        stored.with_context(|| format!("{} and the shards beside it lack {name:?}", model.gguf.paths[0].display()))?;
    let is_alike = stored.kind.number() == *kind && [0, 1, 2].map(|index| stored.dimension(index)) == *shape;
    let file = model.gguf.paths[stored.file].display();
    ensure!(is_alike, "{file} is another model or quantisation than the server's: {name} differs in type or shape");
    Ok(stored.clone())
}

/// # Safety
/// The span is in one of the RPC server's buffers, which are in RAM, and no graph is being computed.
unsafe fn memory_at<'a>(span: Span) -> &'a mut [u8] {
    let start = std::ptr::with_exposed_provenance_mut(span.address as usize);
    // SAFETY: the caller vouches for it.
    unsafe { std::slice::from_raw_parts_mut(start, span.bytes as usize) }
}

fn fill(memory: &mut [u8], runs: &[Run]) {
    let (mut words, _) = memory.as_chunks_mut();
    for run in runs {
        let (these, rest) = words.split_at_mut(run.repeats as usize);
        these.fill(run.word.to_ne_bytes());
        words = rest;
    }
}

fn encode<T: Serialize>(outcome: Result<T>) -> String {
    let reply: Reply<T> = outcome.map_err(Refusal::from);
    if let Err(refusal) = &reply {
        process::log().warn(&refusal.cause);
    }
    serde_json::to_string(&reply).expect("replies are plain data")
}

fn start(ram: RamUse, micro_batch_tokens: u32) -> Result<()> {
    let target = opened_target()?;
    target.note_host(&HostUse { target: ram, micro_batch_tokens, ..HostUse::default() });
    target.arena()?;
    target.report_start();
    Ok(())
}

fn count() -> MachineStats {
    MachineStats::local(&target::running_arena().map(|arena| arena.stats()).unwrap_or_default())
}

impl Visit {
    fn open(&mut self, opening: &Opening) -> Result<Opened> {
        let station = station::get()?;
        let found = station.open_model()?;
        let mut claims = Claims::new();
        for placed in &opening.experts {
            claims.insert(placed.address as usize, find(&found, placed)?);
        }
        let stated = Stated { top_k_by_block: &opening.top_k_by_block, gating: Some(opening.gating.into()) };
        let checks_tensors = opening.checks_tensors;
        let target = target::open(&Loaded { found: &found, claims: &claims, stated, table_bytes: 0, checks_tensors })?;
        self.claims = claims;
        HAS_MODEL.store(true, SeqCst);

        let tensors: Vec<_> = opening.experts.iter().map(|placed| &self.claims[&(placed.address as usize)]).collect();
        let digests = digests::of(&target.model().source, &tensors, &process::log())?;
        let proof = |(tensor, digest): (&&tensor::Tensor, String)| Proof {
            file: found.gguf.paths[tensor.file].display().to_string(),
            digest,
        };
        // If no room can be made, the server will send them all the same.
        let _ = process::make_room(opening.dense.bytes);
        os::keep_resident(opening.dense.address as usize, opening.dense.bytes as usize);
        Ok(Opened { proofs: tensors.iter().zip(digests).map(proof).collect(), arithmetic: station.arithmetic() })
    }

    fn stream(&mut self) -> Result<Arc<Stream>> {
        if self.stream.is_none() {
            self.stream = Some(Arc::new(Stream::new(opened_target()?.arena()?)));
        }
        Ok(self.stream.clone().expect("it has just been made"))
    }

    fn check_step(&self) -> Result<()> {
        if let Some(refusal) = &self.failure {
            return Err(refusal.to_error().into());
        }
        let failure = self.stream.as_ref().and_then(|stream| stream.failure());
        failure.map_or(Ok(()), |error| Err(error.into()))
    }

    fn begin_step(&mut self, tokens: u32, is_dry_run: bool) -> Result<()> {
        ensure!(!self.is_in_step, "a step began before the last had ended");
        self.is_in_step = true;
        // If there can be no stream, the graphs still come, and must find their experts to be zero.
        step::begin(None, tokens);
        if !is_dry_run {
            step::begin(Some(self.stream()?), tokens);
        }
        Ok(())
    }

    /// # Safety
    /// As for `memory_at`, of every span in the order.
    unsafe fn obey(&mut self, order: Order) -> Result<()> {
        match order {
            Order::BeginStep { tokens, is_dry_run } => self.begin_step(tokens, is_dry_run)?,
            Order::CheckDraft => step::check_draft(),
            Order::EndStep { is_generated } => {
                // The server has heard of any failure already.
                let _ = step::end_stream(is_generated);
                self.is_in_step = false;
                self.failure = None;
            }
            Order::StoreCarry { offset, from } => {
                // SAFETY: the caller vouches for it.
                pass::store_carry(&*self.stream()?, offset as usize, unsafe { memory_at(from) });
            }
            Order::LoadCarry { offset, to } => {
                // SAFETY: as above.
                pass::load_carry(&*self.stream()?, offset as usize, unsafe { memory_at(to) });
            }
            // SAFETY: as above.
            Order::Fill { address, runs } => fill(unsafe { memory_at(Span::of_runs(address, &runs)) }, &runs),
        }
        Ok(())
    }
}

/// An order has no reply. It fails for a request that no server of ours would send, and the connection must then end.
///
/// # Safety
/// `buffers` are all the RPC server's, and no graph is being computed.
pub(crate) unsafe fn answer(request: &[u8], buffers: &[Span]) -> Result<Option<String>> {
    let station = station::get()?;
    let request = Request::parse(request, buffers).context("a request cannot be understood")?;
    VISIT.with_borrow_mut(|visit| {
        Ok(Some(match request {
            Request::Greet => encode(Ok(BUILD_ID)),
            Request::Describe => encode(station.describe()),
            Request::Open(opening) => encode(visit.open(&opening)),
            Request::Start { ram, micro_batch_tokens } => encode(start(ram, micro_batch_tokens)),
            Request::Await => encode(visit.check_step()),
            Request::JudgePass(size) => encode(Ok(pass::judge_here(size))),
            Request::TimePass => encode(Ok(pass::time_here(station.threads))),
            Request::BeginPass(size) => encode(visit.stream().and_then(|stream| pass::begin_here(&stream, size))),
            Request::Count => encode(Ok(count())),
            Request::Order(order) => {
                // SAFETY: the parser has found its spans to be within the buffers.
                if let Err(error) = unsafe { visit.obey(order) } {
                    visit.failure.get_or_insert(error.into());
                }
                return Ok(None);
            }
        }))
    })
}

/// Fails if the graph must not be computed.
///
/// # Safety
/// It is the RPC server's, and is freed before `end` is called.
pub(crate) unsafe fn prepare(graph: Object) -> Result<()> {
    // Until a server opens the model, this is a plain RPC server.
    let Some(target) = target::current() else { return Ok(()) };
    VISIT.with_borrow(|visit| {
        // SAFETY: the caller vouches for the graph.
        let uses_experts = unsafe { graph::mark(graph, &target, &visit.claims) }?;
        ensure!(visit.is_in_step || !uses_experts, "a graph that uses experts came outside a step");
        Ok(())
    })
}

/// Gives back the arena.
pub(crate) fn end() {
    let _ = step::end_stream(false);
    VISIT.take();
    target::close();
    HAS_MODEL.store(false, SeqCst);
}

pub(crate) fn is_stopping() -> bool {
    IS_STOPPING.load(SeqCst)
}

/// From any other thread. It returns once the visit has ended, or has had its time.
pub(crate) fn stop() {
    IS_STOPPING.store(true, SeqCst);
    let deadline = Instant::now() + TIME_TO_STOP + process::SETTINGS.read_recursive().park_timeout;
    while HAS_MODEL.load(SeqCst) && Instant::now() < deadline {
        std::thread::sleep(PAUSE);
    }
}
