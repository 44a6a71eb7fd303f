//! Asks the other machines what they have.

use std::path::Path;
use std::process::Command;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use expert_arena::internal::gguf::experts::{is_experts, is_loaded};
use expert_arena::internal::workers::{Description, Remote};

use super::split::{Load, Offer};
use crate::programs;

/// llama.cpp's limit on devices, less the CPU.
const MOST_MACHINES: usize = 15;
const DEFAULT_PORT: u16 = 50052;
const SECONDS_TO_ANSWER: &str = "10";
/// For a plain server's compute buffers.
const PLAIN_MEMORY_SHARE: f64 = 0.9;

/// A value of `--rpc`.
#[derive(Clone)]
pub(crate) struct Addresses(pub Vec<String>);

/// This machine.
#[derive(Clone, Copy)]
pub(crate) struct Local {
    pub memory_bytes: u64,
    pub budget_bytes: Option<u64>,
    pub disk_bytes_per_second: f64,
}

#[derive(Default)]
pub(crate) struct Survey(Vec<(String, Remote)>);

fn address_in(typed: &str) -> Result<String> {
    let (host, port) = match typed.split_once(':') {
        Some((host, port)) => (host, port.parse().ok().filter(|&port| port > 0)),
        None => (typed, Some(DEFAULT_PORT)),
    };
    let is_name =
        !host.is_empty() && host.chars().all(|letter| letter.is_ascii_alphanumeric() || "-._".contains(letter));
    match port {
        Some(port) if is_name => Ok(format!("{host}:{port}")),
        _ => bail!("expected HOST:PORT, with a name or an IPv4 address, got {typed:?}"),
    }
}

impl FromStr for Addresses {
    type Err = anyhow::Error;

    fn from_str(typed: &str) -> Result<Self> {
        let mut addresses = Vec::new();
        for word in typed.split([',', ' ']).filter(|word| !word.is_empty()) {
            let address = address_in(word)?;
            ensure!(!addresses.contains(&address), "{address} is named twice");
            addresses.push(address);
        }
        ensure!((1..=MOST_MACHINES).contains(&addresses.len()), "expected 1 to {MOST_MACHINES} machines");
        Ok(Self(addresses))
    }
}

fn describe(server: &Path, address: &str) -> Result<Remote> {
    let mut command = Command::new(programs::worker_beside(server)?);
    command.args(["--describe", address, "--expert-cache", "--expert-cache-stall-timeout", SECONDS_TO_ANSWER]);
    let done = command.output().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let complaints = String::from_utf8_lossy(&done.stderr);
    let cause = complaints.lines().last().unwrap_or_default().trim_start_matches("error: ");
    ensure!(done.status.success(), "{cause}");
    let reply = String::from_utf8_lossy(&done.stdout);
    serde_json::from_str(reply.lines().last().unwrap_or_default()).with_context(|| format!("{address} makes no sense"))
}

/// By block, whether the worker has all of its experts.
fn blocks_held(load: &Load, address: &str, worker: &Description) -> Result<Vec<bool>> {
    let mut holds = vec![true; load.blocks()];
    for tensor in load.model.tensors.iter().filter(|tensor| is_experts(tensor)) {
        let Some(block) = tensor.block().filter(|&block| is_loaded(&load.model.header, block)) else { continue };
        match worker.experts.get(&tensor.name) {
            None => *holds.get_mut(block as usize).context("the model has more layers than it says")? = false,
            Some(&bytes) => ensure!(
                bytes == tensor.bytes,
                "worker {address}: {} is another model or quantisation than {}",
                worker.model,
                load.model.paths[tensor.file].display()
            ),
        }
    }
    Ok(holds)
}

/// A brief measurement is noisy, so disks count as alike unless they clearly differ.
fn in_doublings_of(base: f64, rate: f64) -> f64 {
    base * (rate.max(1.0) / base).log2().round().exp2()
}

impl Offer {
    pub(super) fn local(load: &Load, local: Local) -> Self {
        Self {
            address: "local".to_owned(),
            memory_bytes: local.memory_bytes.saturating_sub(load.bytes_outside_blocks()),
            budget_bytes: local.budget_bytes,
            disk_bytes_per_second: Some(local.disk_bytes_per_second),
            holds: vec![true; load.blocks()],
        }
    }
}

impl Survey {
    /// One after another, since they may share a disk.
    pub(crate) fn take(server: &Path, addresses: &Addresses) -> Result<Self> {
        let mut survey = Self::default();
        for address in &addresses.0 {
            survey.add(server, address)?;
        }
        Ok(survey)
    }

    pub(crate) fn add(&mut self, server: &Path, address: &str) -> Result<()> {
        self.0.push((address.to_owned(), describe(server, address)?));
        Ok(())
    }

    pub(crate) fn memory_bytes(&self) -> u64 {
        let memories = self.0.iter().flat_map(|(_, remote)| match remote {
            Remote::Worker(worker) => std::slice::from_ref(&worker.available_bytes),
            Remote::Plain { free_bytes_by_device } => free_bytes_by_device,
        });
        memories.fold(0, |sum, &bytes| sum.saturating_add(bytes))
    }

    pub(super) fn offers(&self, load: &Load, local: Local) -> Result<Vec<Offer>> {
        let mut offers = vec![Offer::local(load, local)];
        for (address, remote) in &self.0 {
            match remote {
                Remote::Worker(worker) => offers.push(Offer {
                    address: address.clone(),
                    memory_bytes: worker.available_bytes,
                    budget_bytes: worker.budget_bytes,
                    disk_bytes_per_second: Some(in_doublings_of(
                        local.disk_bytes_per_second,
                        worker.disk_bytes_per_second,
                    )),
                    holds: blocks_held(load, address, worker)?,
                }),
                Remote::Plain { free_bytes_by_device } => {
                    offers.extend(free_bytes_by_device.iter().map(|&bytes| Offer {
                        address: address.clone(),
                        memory_bytes: (bytes as f64 * PLAIN_MEMORY_SHARE) as u64,
                        budget_bytes: None,
                        disk_bytes_per_second: None,
                        holds: vec![true; load.blocks()],
                    }))
                }
            }
        }
        ensure!(offers.len() > 1, "the RPC servers have no devices");
        Ok(offers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_taken_as_people_type_them() {
        assert_eq!(
            "a:1, 10.0.0.2 ,b.lan:50053,".parse::<Addresses>().unwrap().0,
            ["a:1", "10.0.0.2:50052", "b.lan:50053"]
        );
        for typed in ["", "a:0", "a:70000", ":5", "http://a:5", "[::1]:5", "a,a:50052", "a\"b:5"] {
            assert!(typed.parse::<Addresses>().is_err(), "{typed}");
        }
    }
}
