//! A snapshot of the counters. Its JSON form is `GET /expert-cache`, so fields are added but never changed.

use std::fmt::Write;

use serde::Serialize;

use crate::{MIB, PolicyKind};

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stats {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub l1: Option<DeviceStats>,
    #[serde(skip_serializing_if = "TierStats::is_off")]
    pub l2: TierStats,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub front: Option<FrontStats>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssd: Option<SsdStats>,
    pub source: SourceStats,
    pub prefetch: PrefetchStats,
    /// Wall time in which at least one thread was waiting for a read.
    pub stall_seconds: f64,
    /// Wall time in expert products on the CPU, less stalls.
    pub expert_seconds: f64,
    pub layers: Vec<LayerStats>,
}

/// An expert counts once per batch. It is a hit only if no read was made for it, not even a prefetch.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct TierStats {
    pub policy: PolicyKind,
    pub budget_bytes: u64,
    pub allocated_bytes: u64,
    pub slots: u64,
    pub resident: u64,
    pub leases: u64,
    pub hits: u64,
    pub misses: u64,
    pub evictions: u64,
}

impl TierStats {
    pub(super) fn is_off(&self) -> bool {
        self.budget_bytes == 0
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct DeviceStats {
    /// Its slots are K's.
    #[serde(flatten)]
    pub tier: TierStats,
    pub transient_slots: u32,
    pub ring_buffers: u32,
    pub promotions: u64,
    pub demotions: u64,
    pub bytes_uploaded: u64,
    pub bytes_downloaded: u64,
    pub fence_waits: u64,
    /// Wall time that the host's thread spent handing uploads over, less stalls.
    pub upload_seconds: f64,
}

impl DeviceStats {
    pub(crate) fn summary(&self) -> String {
        let TierStats { slots, policy, allocated_bytes, .. } = self.tier;
        let (r, p, mib) = (self.transient_slots, self.ring_buffers, allocated_bytes.div_ceil(MIB));
        format!("L1 has K = {slots}, R = {r} per schema and P = {p}, in {mib} MiB of device memory, policy {policy}")
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct FrontStats {
    pub uploads: u64,
    pub bytes_uploaded: u64,
    pub fence_waits: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct SsdStats {
    pub inclusive: bool,
    pub budget_bytes: u64,
    /// By every model in the directory, as of this process's last write.
    pub used_bytes: u64,
    pub resident: u64,
    /// Experts read from the SSD, and from the source instead.
    pub hits: u64,
    pub misses: u64,
    pub corrupt: u64,
    pub evictions: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    pub writes: u64,
    pub failed_writes: u64,
    /// Experts that were not written, because the writer was behind.
    pub skipped: u64,
}

impl SsdStats {
    pub(crate) fn summary(&self) -> String {
        let (used, budget) = (self.used_bytes.div_ceil(MIB), self.budget_bytes / MIB);
        let mode = if self.inclusive { "inclusive" } else { "exclusive" };
        format!("the SSD tier holds {} experts, and uses {used} of {budget} MiB, {mode}", self.resident)
    }
}

/// One layer's experts, in order.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LayerMap {
    pub layer: u32,
    /// Each one's highest tier: `1` for L1, `2` for L2, `s` for the SSD, `.` for none.
    pub tiers: String,
    pub uses: Vec<u64>,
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
    /// Routes served by the device tier, which never reached L2.
    pub l1_hits: u64,
    pub hits: u64,
    pub misses: u64,
}

fn percent(part: u64, rest: u64) -> f64 {
    100.0 * part as f64 / (part + rest).max(1) as f64
}

impl Stats {
    /// The route statistics, for a log.
    pub fn route_report(&self) -> String {
        let Self { l1, l2, source, prefetch, stall_seconds, layers, .. } = self;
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
        if let Some(DeviceStats { tier, demotions, bytes_uploaded, bytes_downloaded, .. }) = l1 {
            let (hits, misses, up, down) = (tier.hits, tier.misses, bytes_uploaded / MIB, bytes_downloaded / MIB);
            let rate = percent(hits, misses);
            let _ = writeln!(
                text,
                "L1 hit rate {rate:.1}% ({hits} hits, {misses} misses, {demotions} demotions); {up} MiB up, {down} MiB down"
            );
        }
        if let Some(SsdStats { hits, misses, corrupt, bytes_read, bytes_written, .. }) = self.ssd {
            let (rate, read, written) = (percent(hits, misses), bytes_read / MIB, bytes_written / MIB);
            let _ = writeln!(
                text,
                "SSD hit rate {rate:.1}% ({hits} hits, {misses} misses, {corrupt} corrupt); read {read} MiB, wrote {written} MiB"
            );
        }
        for &LayerStats { layer, experts, resident, l1_hits, hits, misses } in layers {
            let _ = writeln!(
                text,
                "layer {layer:3}: routes from L1 {l1_hits}, L2 {hits}, source {misses}; {resident} of {experts} in L2"
            );
        }
        text
    }
}
