//! How RAM is divided between the arena and what its host will still need.

use std::fmt::Write;

use super::pools::ArenaLimits;
use crate::MIB;
use crate::error::{Code, Error, Result};

/// Left to the rest of the machine: one part in this many of what is available, within bounds.
const MARGIN_SHARE: u64 = 16;
const LEAST_MARGIN: u64 = 48 * MIB;
const MOST_MARGIN: u64 = 2048 * MIB;
/// Left to the page cache, for the rows of lookup tables that are in use.
const TABLE_ROW_BYTES: u64 = 64 * MIB;

/// What a host has been promised and has not touched yet, so that the OS still counts it as available.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostMemory {
    /// The model's compute buffers.
    pub compute_bytes: u64,
    /// The compute buffers of a draft model and an image encoder.
    pub companion_bytes: u64,
    /// Lookup tables that are mapped and read by row. Only a little of them is counted.
    pub table_bytes: u64,
    /// The most that the host's prompt cache may take. `u64::MAX` is no limit.
    pub prompt_cache_bytes: u64,
    /// One context checkpoint for each of the host's sequences.
    pub checkpoint_bytes: u64,
    /// The most checkpoints that a sequence may keep.
    pub checkpoints: u32,
}

impl HostMemory {
    /// What its prompt cache and checkpoints take once they are full.
    fn most_saved_bytes(&self) -> u64 {
        let checkpoints = self.checkpoint_bytes.saturating_mul(self.checkpoints.into());
        self.prompt_cache_bytes.saturating_add(checkpoints)
    }
}

/// How large an arena is asked to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Budget {
    /// As much as is comfortable.
    Automatic,
    /// As much as is comfortable, up to this.
    Ceiling(u64),
    /// This much, or a refusal.
    Fixed(u64),
}

impl Budget {
    /// An elastic arena with no stated budget.
    pub const NO_CEILING: Self = Self::Ceiling(u64::MAX);
}

/// The claims on memory, apart from how much there is.
#[derive(Clone, Copy, Debug)]
pub struct RamRequest {
    /// The model's.
    pub limits: ArenaLimits,
    /// The user's.
    pub budget: Budget,
    /// The host's.
    pub host: HostMemory,
    /// Anything else that the host will need.
    pub reserved_bytes: u64,
    /// Whether the arena can give memory to the host's saved conversations as they grow.
    pub can_shrink: bool,
}

impl RamRequest {
    /// `available` is what is left once the dense weights and the KV cache are in place, and before the arena is.
    pub fn divide(self, available: u64) -> RamDivision {
        let mut division = RamDivision { request: self, available, saved_bytes: 0 };
        // Saved conversations come before cold experts, so an arena that could not make way later leaves room now.
        if self.budget == Budget::Automatic && !self.can_shrink {
            let above_smallest = division.comfortable().saturating_sub(division.smallest_arena());
            division.saved_bytes = self.host.most_saved_bytes().min(above_smallest);
        }
        division
    }

    /// The budget, or what holds every expert if that is less.
    pub fn most_arena_bytes(self) -> u64 {
        let full = self.limits.full.next_multiple_of(MIB);
        match self.budget {
            Budget::Automatic => full,
            Budget::Ceiling(bytes) | Budget::Fixed(bytes) => bytes.min(full),
        }
    }
}

/// One request, worked out for one figure of available memory.
#[derive(Clone, Copy, Debug)]
pub struct RamDivision {
    request: RamRequest,
    available: u64,
    /// Set aside for the host's prompt cache and checkpoints.
    saved_bytes: u64,
}

fn margin(available: u64) -> u64 {
    (available / MARGIN_SHARE).clamp(LEAST_MARGIN, MOST_MARGIN)
}

impl RamDivision {
    /// Each of the host's claims by name, in whole MiB so that the figures in a message add up.
    fn host_claims(&self) -> [(&'static str, u64); 5] {
        let host = self.request.host;
        [
            ("for compute", host.compute_bytes),
            ("for the draft model and image encoder", host.companion_bytes),
            ("for rows of lookup tables", host.table_bytes.min(TABLE_ROW_BYTES)),
            ("for conversations (--cache-ram and --ctx-checkpoints)", self.saved_bytes),
            ("reserved by the host", self.request.reserved_bytes),
        ]
        .map(|(purpose, bytes)| (purpose, bytes.div_ceil(MIB)))
    }

    /// All that is set aside for the host.
    pub fn host_bytes(&self) -> u64 {
        self.host_claims().iter().map(|&(_, mib)| mib).sum::<u64>().saturating_mul(MIB)
    }

    /// What is left for an arena after the host's claims and a margin.
    pub fn comfortable(&self) -> u64 {
        let mib = (self.available / MIB).saturating_sub(margin(self.available) / MIB);
        (mib * MIB).saturating_sub(self.host_bytes())
    }

    /// The working that leads to `comfortable`.
    pub fn sum(&self) -> String {
        let mut text = format!("{} MiB available", self.available / MIB);
        for (purpose, mib) in self.host_claims() {
            if mib > 0 {
                let _ = write!(text, " - {mib} MiB {purpose}");
            }
        }
        let _ = write!(text, " - {} MiB margin = {} MiB", margin(self.available) / MIB, self.comfortable() / MIB);
        text
    }

    fn smallest_arena(&self) -> u64 {
        let limits = self.request.limits;
        let bytes =
            if matches!(self.request.budget, Budget::Ceiling(_)) { limits.smallest_elastic } else { limits.smallest };
        bytes.next_multiple_of(MIB).min(self.request.most_arena_bytes())
    }

    /// What must be available for an elastic arena to start. It may use the margin, since the alternative is not to
    /// answer at all. A user who states a budget answers for the compute buffers.
    pub fn least_available(&self) -> u64 {
        let RamRequest { host, budget, .. } = self.request;
        let for_compute = if budget == Budget::NO_CEILING { host.compute_bytes } else { 0 };
        self.smallest_arena().saturating_add(for_compute)
    }

    /// The size that the arena starts with, or why it cannot start.
    pub fn arena_bytes(&self) -> Result<u64> {
        let RamRequest { limits, budget, .. } = self.request;
        let smallest = self.smallest_arena();
        let most = self.request.most_arena_bytes();
        let smallest_does_not_fit = || {
            let problem = format!("the smallest arena, {} MiB, does not fit in memory", smallest.div_ceil(MIB));
            Error::new(Code::OutOfMemory, format!("{problem}: {}; free some, or lower the context size", self.sum()))
        };
        if let Budget::Ceiling(bytes) | Budget::Fixed(bytes) = budget {
            limits.check(bytes)?;
        }
        match budget {
            Budget::Fixed(bytes) if most > self.available => {
                let problem = format!("a budget of {} MiB does not fit in memory", bytes / MIB);
                Err(Error::new(Code::OutOfMemory, format!("{problem}: {}; lower it, or leave it out", self.sum())))
            }
            Budget::Fixed(_) => Ok(most),
            Budget::Ceiling(_) if self.least_available() > self.available => Err(smallest_does_not_fit()),
            Budget::Automatic if smallest > self.comfortable() => Err(smallest_does_not_fit()),
            Budget::Ceiling(_) | Budget::Automatic => Ok(self.comfortable().clamp(smallest, most)),
        }
    }
}
