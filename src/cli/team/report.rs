//! A split, what it is likely to give, and how it is shown.

use serde::Serialize;

use super::split::{self, Load, Offer};
use crate::report::{or_unknown, percent, rate, size, table};

/// Two round trips on a wired network.
const SECONDS_FOR_EACH_MACHINE: f64 = 0.001;
/// The other machines help if they leave less than this share of the time that reads take.
const HELPFUL_SHARE: f64 = 0.8;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Basis {
    Planned,
    Kept,
    Given,
}

#[derive(Serialize)]
struct Share {
    address: String,
    first_layer: usize,
    layers: usize,
    memory_bytes: u64,
    /// `None` for a plain RPC server.
    disk_bytes_per_second: Option<f64>,
    /// `None` if it lacks the memory.
    share_cached: Option<f64>,
}

#[derive(Serialize)]
pub(crate) struct Report {
    basis: Basis,
    machines: Vec<Share>,
    pub fits: bool,
    /// With the network's share.
    pub read_seconds_per_token: f64,
    /// `None` if this machine cannot run the model by itself.
    read_seconds_per_token_alone: Option<f64>,
    pub helps: bool,
}

impl Share {
    fn row(&self) -> [String; 5] {
        let layers = match self.layers {
            0 => "none".to_owned(),
            count => format!("{} to {}", self.first_layer, self.first_layer + count - 1),
        };
        let disk = self.disk_bytes_per_second.map_or("not used: a plain RPC server".to_owned(), rate);
        [self.address.clone(), layers, size(self.memory_bytes), disk, or_unknown(self.share_cached, percent)]
    }
}

impl Report {
    pub(super) fn of(load: &Load, offers: &[Offer], counts: &[usize], basis: Basis) -> Self {
        let mut machines = Vec::new();
        let mut seconds = SECONDS_FOR_EACH_MACHINE * counts[1..].iter().filter(|&&count| count > 0).count() as f64;
        for (offer, blocks) in offers.iter().zip(split::ranges(counts)) {
            let outcome = load.outcome(offer, blocks.clone());
            seconds += outcome.as_ref().map_or(0.0, |outcome| outcome.read_seconds);
            machines.push(Share {
                address: offer.address.clone(),
                first_layer: blocks.start,
                layers: blocks.len(),
                memory_bytes: offer.memory_bytes,
                disk_bytes_per_second: offer.disk_bytes_per_second,
                share_cached: outcome.map(|outcome| outcome.share_cached),
            });
        }
        let fits = machines.iter().all(|machine| machine.share_cached.is_some());
        let alone = load.outcome(&offers[0], 0..load.blocks()).map(|outcome| outcome.read_seconds);
        let helps = fits && alone.is_none_or(|alone| seconds < HELPFUL_SHARE * alone);
        Self { basis, machines, fits, read_seconds_per_token: seconds, read_seconds_per_token_alone: alone, helps }
    }

    pub(crate) fn verdict(&self) -> String {
        let together = self.read_seconds_per_token * 1000.0;
        let Some(alone) = self.read_seconds_per_token_alone.map(|seconds| seconds * 1000.0) else {
            return "The other machines help: this one could not run the model by itself".to_owned();
        };
        let help = if self.helps { "help" } else { "do not help" };
        format!(
            "The other machines {help}: a token should wait {together:.0} ms for disks and the network, and {alone:.0} ms here alone"
        )
    }

    pub(crate) fn text(&self) -> String {
        let heading = match self.basis {
            Basis::Planned => "The layers are split by each machine's memory and disk. -ts overrides that",
            Basis::Kept => "The layers are split as at earlier starts. `expert-arena clean splits` forgets that",
            Basis::Given => "The layers are split as you asked",
        };
        let rows =
            table(["Machine", "Layers", "Memory", "Disk", "Experts cached"], self.machines.iter().map(Share::row));
        let verdict = if self.fits { self.verdict() } else { "A machine lacks the memory for its layers".to_owned() };
        format!("{heading}\n{rows}{verdict}")
    }
}
