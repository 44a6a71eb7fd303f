//! A snapshot of the counters. Its JSON form is `GET /expert-cache`, so fields are added but never changed.

use std::fmt::Write;

use serde::Serialize;

use crate::MIB;

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stats {
    pub l2: TierStats,
    pub source: SourceStats,
    pub prefetch: PrefetchStats,
    /// Wall time in which at least one thread was waiting for a read.
    pub stall_seconds: f64,
    pub layers: Vec<LayerStats>,
}

/// An expert counts once per batch. It is a hit only if no read was made for it, not even a prefetch.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct TierStats {
    pub policy: String,
    pub budget_bytes: u64,
    pub allocated_bytes: u64,
    pub slots: u64,
    pub resident: u64,
    pub leases: u64,
    pub hits: u64,
    pub misses: u64,
    pub evictions: u64,
}

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct SourceStats {
    pub expert_bytes: u64,
    pub direct: bool,
    pub bytes_read: u64,
    pub reads: u64,
    pub failed_reads: u64,
    /// Wall time in which at least one read was in flight.
    pub busy_seconds: f64,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct PrefetchStats {
    /// Experts read on a forecast, and those of them that were then routed.
    pub issued: u64,
    pub used: u64,
    /// Experts read from the warm profile.
    pub warmed: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct LayerStats {
    pub layer: u32,
    pub experts: u32,
    pub resident: u32,
    pub hits: u64,
    pub misses: u64,
}

fn percent(part: u64, rest: u64) -> f64 {
    100.0 * part as f64 / (part + rest).max(1) as f64
}

impl Stats {
    /// The route statistics, for a log.
    pub fn route_report(&self) -> String {
        let Self { l2, source, prefetch, stall_seconds, layers } = self;
        let mut text = format!(
            "L2 hit rate {:.1}% ({} hits, {} misses, {} evictions); read {} MiB; stalled {stall_seconds:.2} s; {} of {} prefetches used\n",
            percent(l2.hits, l2.misses),
            l2.hits,
            l2.misses,
            l2.evictions,
            source.bytes_read / MIB,
            prefetch.used,
            prefetch.issued,
        );
        for &LayerStats { layer, experts, resident, hits, misses } in layers {
            let rate = percent(hits, misses);
            let _ = writeln!(
                text,
                "layer {layer:3}: {rate:5.1}% of {} routes hit; {resident} of {experts} resident",
                hits + misses
            );
        }
        text
    }
}
