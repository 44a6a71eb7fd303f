//! The workers that have some of the target's experts, as their server sees them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::marks::Mark;
use super::{process, rpc};
use crate::arena::Model;
use crate::engine::ggml::Tensor;
use crate::engine::load::OpenModel;
use crate::gguf::{experts, tensor};
use crate::telemetry::MachineStats;
use crate::workers::digests;
use crate::workers::message::{Opened, Opening, Order, PlacedExperts, Request, Span};

/// A worker that is computing cannot be asked for its counters, so after this long its last ones are given.
const WAIT_FOR_COUNTERS: Duration = Duration::from_millis(250);

static TEAM: Mutex<Vec<Arc<Member>>> = Mutex::new(Vec::new());
/// It outlives the team, so that a server that has lost a worker can still show which.
static LAST_COUNTS: Mutex<BTreeMap<String, MachineStats>> = Mutex::new(BTreeMap::new());

/// What the host's loader has placed on one worker.
pub(crate) struct Share<'a> {
    pub address: &'a str,
    pub experts: &'a mut [&'a mut Tensor],
    pub dense: Span,
}

/// What it knows of the whole model.
pub(crate) struct Routing<'a> {
    pub top_k_by_block: &'a [u32],
    pub gating: u32,
    pub checks_tensors: bool,
}

pub(crate) struct Member {
    pub address: String,
    arithmetic: String,
    /// Held for each request.
    line: Mutex<()>,
    /// The host's tensors point at these.
    _marks: Vec<Mark>,
}

impl Member {
    pub(crate) fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        let _line = self.line.lock();
        rpc::ask(&self.address, request)
    }

    fn count(&self, wait_for_line: Duration) {
        let Some(_line) = self.line.try_lock_for(wait_for_line) else { return };
        let answer = rpc::ask::<MachineStats>(&self.address, &Request::Count);
        let mut counts = LAST_COUNTS.lock();
        let last = counts.entry(self.address.clone()).or_default();
        match answer {
            Ok(fresh) => *last = fresh,
            Err(_) => last.is_connected = false,
        }
        last.address.clone_from(&self.address);
    }
}

pub(crate) fn members() -> Vec<Arc<Member>> {
    TEAM.lock().clone()
}

pub(crate) fn member_at(address: &str) -> Option<Arc<Member>> {
    TEAM.lock().iter().find(|member| member.address == address).cloned()
}

pub(crate) fn tell_all(order: impl Fn() -> Order) {
    for member in members() {
        rpc::tell(&member.address, order());
    }
}

/// Returns once the graph that was last sent there has been computed, and fails if its output must not be used.
pub(crate) fn wait_for(address: &str) -> Result<()> {
    match member_at(address) {
        Some(member) => member.ask(&Request::Await),
        None => rpc::ask(address, &Request::Await),
    }
}

fn opening_for(share: &Share, routing: &Routing) -> Request {
    let placed = |tensor: &&mut Tensor| PlacedExperts {
        name: tensor.name().to_owned(),
        kind: tensor.kind,
        shape: [0, 1, 2].map(|index| tensor.shape[index] as u64),
        address: tensor.data.addr() as u64,
    };
    Request::Open(Opening {
        experts: share.experts.iter().map(placed).collect(),
        dense: share.dense,
        top_k_by_block: routing.top_k_by_block.to_vec(),
        gating: routing.gating,
        checks_tensors: routing.checks_tensors,
    })
}

fn own_digests(found: &OpenModel, stored: &[tensor::Tensor], routing: &Routing) -> Result<Vec<String>> {
    let log = process::log();
    let layers = experts::layers_routed_as(routing.top_k_by_block, stored)?;
    let model = Model::on(&layers, found.open_files(&log)?, log.clone())?;
    digests::of(&model.source, &stored.iter().collect::<Vec<_>>(), &log)
}

/// Has each worker open its share, and fails unless its bytes are ours. All the machines read at once.
fn prove(found: &OpenModel, shares: &[Share], routing: &Routing) -> Result<Vec<Opened>> {
    let tensors = shares.iter().flat_map(|share| share.experts.iter());
    let stored: Vec<_> = tensors.map(|tensor| found.find(tensor)).collect::<Result<_>>()?;
    let requests: Vec<_> = shares.iter().map(|share| (share.address, opening_for(share, routing))).collect();
    let (digests, replies) = std::thread::scope(|scope| {
        let ask = |(address, request): &(&str, Request)| rpc::ask::<Opened>(address, request);
        let asking: Vec<_> = requests.iter().map(|request| scope.spawn(move || ask(request))).collect();
        let digests = own_digests(found, &stored, routing);
        let replies = asking.into_iter().map(|thread| thread.join().expect("asking does not panic"));
        (digests, replies.collect::<Result<Vec<_>>>())
    });
    let replies = replies?;
    let mut ours = stored.iter().zip(digests?);
    for (Share { address, experts, .. }, Opened { proofs, .. }) in shares.iter().zip(&replies) {
        ensure!(proofs.len() == experts.len(), "worker {address} has not vouched for all of its tensors");
        for (proof, (tensor, digest)) in proofs.iter().zip(&mut ours) {
            let file = found.gguf.paths[tensor.file].display();
            ensure!(proof.digest == digest, "worker {address}: {} differs from {file} in {}", proof.file, tensor.name);
        }
    }
    Ok(replies)
}

/// # Safety
/// The tensors are not used once `close` has been called.
pub(crate) unsafe fn open(found: &OpenModel, shares: &mut [Share], routing: &Routing) -> Result<()> {
    let replies = prove(found, shares, routing)?;
    let mut team = Vec::new();
    for (share, Opened { arithmetic, .. }) in shares.iter_mut().zip(replies) {
        let mark_for = |tensor: &&mut Tensor| Mark::ExpertsOnWorker { turn: experts::turn_of(tensor.name()) };
        let marks: Vec<Mark> = share.experts.iter().map(mark_for).collect();
        for (mark, tensor) in marks.iter().zip(share.experts.iter_mut()) {
            // SAFETY: the marks stay where they are until `close`.
            unsafe { mark.put_on(tensor) };
        }
        let address = share.address.to_owned();
        process::log().info(&format!("worker {address} has the same experts, and streams them from its own disk"));
        team.push(Arc::new(Member { address, arithmetic, line: Mutex::new(()), _marks: marks }));
    }
    LAST_COUNTS.lock().clear();
    *TEAM.lock() = team;
    Ok(())
}

pub(crate) fn close() {
    count();
    TEAM.lock().clear();
    if rpc::describe_loss().is_none() {
        LAST_COUNTS.lock().clear();
    }
}

pub(crate) fn count() -> Vec<MachineStats> {
    for member in members() {
        member.count(WAIT_FOR_COUNTERS);
    }
    LAST_COUNTS.lock().values().cloned().collect()
}

/// Finds the loss of any that is idle. That of a busy one is found by its step.
pub(crate) fn call_roll() {
    for member in members() {
        member.count(Duration::ZERO);
    }
}

/// What decides the workers' bits, for stored prompts.
pub(crate) fn arithmetic() -> String {
    members().iter().map(|member| format!("{} {}\n", member.address, member.arithmetic)).collect()
}
