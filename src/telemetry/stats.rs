//! A snapshot of the counters. Its JSON form is `GET /expert-cache`, so fields are added but never changed.

use std::fmt::Write;

use serde::Serialize;

use super::draft_stats::DraftStats;
use crate::MIB;
use crate::cache::policy::PolicyKind;

/// Every counter of an arena, at one moment.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The device tier, while there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub l1: Option<DeviceStats>,
    /// The RAM tier.
    #[serde(skip_serializing_if = "TierStats::is_off")]
    pub l2: TierStats,
    /// FRONT rolling, while it is on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub front: Option<FrontStats>,
    /// Experts that were gathered on a device, as a prompt's are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gathered: Option<GatherStats>,
    /// The SSD tier, while there is one, summed over its directories.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssd: Option<SsdStats>,
    /// The model's own files.
    pub source: SourceStats,
    /// Each disk that holds the model's files or a directory of the SSD tier, the model's first.
    pub disks: Vec<DiskStats>,
    /// Reads made before they were asked for.
    pub prefetch: PrefetchStats,
    /// The host's prompt cache and context checkpoints.
    pub conversations: ConversationStats,
    /// Steps that checked a draft, once there has been one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drafts: Option<DraftStats>,
    /// What the kernel may take from the process, and what it has taken.
    pub memory: MemoryStats,
    /// Wall time in which at least one thread was waiting for a read.
    pub stall_seconds: f64,
    /// Wall time in expert products on the CPU, less stalls.
    pub expert_seconds: f64,
    /// In the order that a token meets them.
    pub layers: Vec<LayerStats>,
}

/// The kernel's part in the process's memory, and a driver's.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct MemoryStats {
    /// The part of the RAM tier that the kernel may take, or has taken unnoticed.
    pub offered_bytes: u64,
    /// The part that a GPU's driver has pinned.
    pub pinned_bytes: u64,
    /// Experts that were found to have lost a page.
    pub lost_experts: u64,
    /// CPU time spent on offering slots and on taking them back.
    pub offer_seconds: f64,
    /// What the whole process has in swap.
    pub swapped_bytes: u64,
}

/// What the host has saved of its conversations, and what it has had to drop.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ConversationStats {
    /// In the host's prompt cache. The plug-in estimates it, and includes the checkpoints.
    pub prompt_cache_bytes: u64,
    /// In context checkpoints.
    pub checkpoint_bytes: u64,
    /// Tokens whose state was dropped, as the smallest arena left no memory for it.
    pub dropped_tokens: u64,
}

/// An expert counts once per batch. It is a hit only if no read was made for it, not even a prefetch.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct TierStats {
    /// What chooses its victims.
    pub policy: PolicyKind,
    /// The most that it may take.
    pub budget_bytes: u64,
    /// What it has taken now.
    pub allocated_bytes: u64,
    /// Experts that it can hold now.
    pub slots: u64,
    /// Experts that it holds.
    pub resident: u64,
    /// Leases now out.
    pub leases: u64,
    /// Routed experts that it had.
    pub hits: u64,
    /// Routed experts that came from below it.
    pub misses: u64,
    /// Experts that lost their slots.
    pub evictions: u64,
}

impl TierStats {
    pub(super) fn is_off(&self) -> bool {
        self.budget_bytes == 0
    }
}

/// The device tier's counters.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct DeviceStats {
    /// Its slots are K's.
    #[serde(flatten)]
    pub tier: TierStats,
    /// R, for each schema.
    pub transient_slots: u32,
    /// P.
    pub ring_buffers: u32,
    /// Experts that entered K.
    pub promotions: u64,
    /// Experts that moved from K to L2.
    pub demotions: u64,
    /// Expert bytes sent to devices.
    pub bytes_uploaded: u64,
    /// Expert bytes fetched from devices.
    pub bytes_downloaded: u64,
    /// Waits on a device event.
    pub fence_waits: u64,
    /// Wall time that the host's thread spent handing uploads over, less stalls.
    pub upload_seconds: f64,
    /// What the slowest link carried at start, if the host has tried the banks.
    pub link_bytes_per_second: Option<f64>,
}

impl DeviceStats {
    pub(crate) fn summary(&self) -> String {
        let TierStats { slots, policy, allocated_bytes, .. } = self.tier;
        format!(
            "L1 has K = {slots}, R = {} per schema and P = {}, in {} MiB of device memory, policy {policy}",
            self.transient_slots,
            self.ring_buffers,
            allocated_bytes.div_ceil(MIB)
        )
    }
}

/// Uploads for batches that do not run from L1's slots.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct GatherStats {
    /// Expert bytes sent to devices.
    pub bytes_uploaded: u64,
    /// Those that went while the layer before was computing.
    pub bytes_uploaded_ahead: u64,
}

/// FRONT rolling's counters.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct FrontStats {
    /// Layers rolled through a bank.
    pub uploads: u64,
    /// Their bytes.
    pub bytes_uploaded: u64,
    /// Waits on a device event.
    pub fence_waits: u64,
}

/// The SSD tier's counters.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct SsdStats {
    /// Whether experts enter as they are read, and not as RAM evicts them.
    pub inclusive: bool,
    /// The cap on the directory.
    pub budget_bytes: u64,
    /// By every model in the directory, as of this process's last write.
    pub used_bytes: u64,
    /// This model's entries.
    pub resident: u64,
    /// Experts read from the SSD.
    pub hits: u64,
    /// Experts read from the source instead.
    pub misses: u64,
    /// Entries that failed their check.
    pub corrupt: u64,
    /// Entries removed to make room.
    pub evictions: u64,
    /// Expert bytes read from the SSD.
    pub bytes_read: u64,
    /// Bytes written to it, with headers.
    pub bytes_written: u64,
    /// Entries written.
    pub writes: u64,
    /// Entries that could not be.
    pub failed_writes: u64,
    /// Experts that were not written, because the writer was behind.
    pub skipped: u64,
}

impl SsdStats {
    /// Adds another directory's own counters.
    pub(crate) fn add(&mut self, other: &Self) {
        self.budget_bytes = self.budget_bytes.saturating_add(other.budget_bytes);
        self.used_bytes = self.used_bytes.saturating_add(other.used_bytes);
        self.hits += other.hits;
        self.corrupt += other.corrupt;
        self.evictions += other.evictions;
        self.bytes_read += other.bytes_read;
        self.bytes_written += other.bytes_written;
        self.writes += other.writes;
        self.failed_writes += other.failed_writes;
    }

    pub(crate) fn summary(&self) -> String {
        let used = self.used_bytes.div_ceil(MIB);
        let budget = self.budget_bytes / MIB;
        let mode = if self.inclusive { "inclusive" } else { "exclusive" };
        format!("the SSD tier holds {} experts, and uses {used} of {budget} MiB, {mode}", self.resident)
    }
}

/// One disk's reads of experts, from the model's files and the SSD tier alike.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct DiskStats {
    /// Whether any of the model's files is on it.
    pub holds_model: bool,
    /// The SSD tier's directories that are.
    pub directories: Vec<DirectoryStats>,
    /// Expert bytes that it has delivered.
    pub bytes_read: u64,
    /// Reads that have ended.
    pub reads: u64,
    /// Those of them that failed, or found a bad entry or none.
    pub failed_reads: u64,
    /// Reads that took so long that another copy was read instead.
    pub abandoned_reads: u64,
    /// Whether any of those has yet to end.
    pub hung: bool,
    /// Wall time in which at least one read was in flight, up to the last that ended.
    pub busy_seconds: f64,
    /// Its recent rate while busy, by which reads are shared out. Zero until it has been measured.
    pub bytes_per_second: f64,
}

/// One directory's part of the SSD tier's counters.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct DirectoryStats {
    /// As it was given.
    pub path: String,
    /// Its cap.
    pub budget_bytes: u64,
    /// By every model in it, as of this process's last write.
    pub used_bytes: u64,
    /// This model's entries.
    pub resident: u64,
    /// Entries that failed their check.
    pub corrupt: u64,
    /// Expert bytes read from it.
    pub bytes_read: u64,
    /// Bytes written to it, with headers.
    pub bytes_written: u64,
    /// Entries that could not be written.
    pub failed_writes: u64,
}

impl DirectoryStats {
    pub(crate) fn new(path: String, stats: &SsdStats) -> Self {
        let SsdStats { budget_bytes, used_bytes, resident, corrupt, bytes_read, bytes_written, failed_writes, .. } =
            *stats;
        Self { path, budget_bytes, used_bytes, resident, corrupt, bytes_read, bytes_written, failed_writes }
    }
}

/// One layer's experts, in order.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LayerMap {
    /// The layer's block number.
    pub layer: u32,
    /// Each one's highest tier: `1` for L1, `2` for L2, `s` for the SSD, `.` for none.
    pub tiers: String,
    /// Routes to each one since the arena was made.
    pub uses: Vec<u64>,
}

/// Reads of the model's own files. Those that the SSD tier serves do not count.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct SourceStats {
    /// The size of all the experts.
    pub expert_bytes: u64,
    /// Whether reads bypass the page cache.
    pub direct: bool,
    /// Expert bytes read.
    pub bytes_read: u64,
    /// Reads that have ended.
    pub reads: u64,
    /// Those of them that failed, after retries.
    pub failed_reads: u64,
    /// Wall time in which at least one read was in flight.
    pub busy_seconds: f64,
}

/// Reads made before they were asked for.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct PrefetchStats {
    /// Experts read on a forecast.
    pub issued: u64,
    /// Those of them that were then routed.
    pub used: u64,
    /// Experts read from the warm profile.
    pub warmed: u64,
}

/// One layer's counters.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct LayerStats {
    /// The layer's block number.
    pub layer: u32,
    /// How many it has.
    pub experts: u32,
    /// How many are in L2.
    pub resident: u32,
    /// Routes served by the device tier, which never reached L2.
    pub l1_hits: u64,
    /// Routes that L2 had.
    pub hits: u64,
    /// Routes that needed a read.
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
            let TierStats { hits, misses, .. } = *tier;
            let up = bytes_uploaded / MIB;
            let down = bytes_downloaded / MIB;
            let rate = percent(hits, misses);
            let _ = writeln!(
                text,
                "L1 hit rate {rate:.1}% ({hits} hits, {misses} misses, {demotions} demotions); {up} MiB up, {down} MiB down"
            );
        }
        if let Some(SsdStats { hits, misses, corrupt, bytes_read, bytes_written, .. }) = self.ssd {
            let rate = percent(hits, misses);
            let read = bytes_read / MIB;
            let written = bytes_written / MIB;
            let _ = writeln!(
                text,
                "SSD hit rate {rate:.1}% ({hits} hits, {misses} misses, {corrupt} corrupt); read {read} MiB, wrote {written} MiB"
            );
        }
        if self.disks.len() > 1 {
            for (number, disk) in self.disks.iter().enumerate() {
                let read = disk.bytes_read / MIB;
                let rate = disk.bytes_per_second / 1e6;
                let _ = writeln!(text, "disk {number}: read {read} MiB, lately at {rate:.0} MB/s");
            }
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
