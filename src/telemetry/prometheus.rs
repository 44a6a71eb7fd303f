//! The counters in Prometheus's text format, under llama-server's own prefix.

use std::fmt::Write;

use super::stats::{DiskStats, Stats, TierStats};

#[derive(Default)]
pub(super) struct Page(String);

impl Page {
    /// Labels are given as they are to be written.
    pub(super) fn family(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let name = format!("llamacpp:expert_cache_{name}");
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
        for (labels, value) in samples {
            let _ = writeln!(self.0, "{name}{labels} {value}");
        }
    }

    fn single(&mut self, name: &str, help: &str, value: f64) {
        self.family(name, help, [(String::new(), value)]);
    }

    pub(super) fn into_text(self) -> String {
        self.0
    }
}

impl Stats {
    /// The counters as a page of Prometheus's text format.
    pub fn prometheus(&self) -> String {
        let mut page = Page::default();
        let l1 = self.l1.iter().map(|l1| ("l1", &l1.tier));
        let tiers: Vec<_> = l1.chain([("l2", &self.l2)]).filter(|(_, tier)| !tier.is_off()).collect();
        let by_tier = |field: fn(&TierStats) -> u64| {
            tiers.iter().map(move |(name, tier)| (format!("{{tier=\"{name}\"}}"), field(tier) as f64))
        };
        page.family("budget_bytes", "The tier's budget.", by_tier(|tier| tier.budget_bytes));
        page.family("allocated_bytes", "Memory that the tier has taken.", by_tier(|tier| tier.allocated_bytes));
        page.family("slots", "Experts that the tier can hold.", by_tier(|tier| tier.slots));
        page.family("resident", "Experts that the tier holds.", by_tier(|tier| tier.resident));
        page.family("leases", "Leases now out.", by_tier(|tier| tier.leases));
        page.family("hits_total", "Routed experts found in the tier.", by_tier(|tier| tier.hits));
        page.family("misses_total", "Routed experts fetched from below the tier.", by_tier(|tier| tier.misses));
        page.family("evictions_total", "Experts evicted.", by_tier(|tier| tier.evictions));
        page.single(
            "source_read_bytes_total",
            "Expert bytes read from the model's files.",
            self.source.bytes_read as f64,
        );
        page.single("source_reads_total", "Reads of the model's files.", self.source.reads as f64);
        page.single("source_failed_reads_total", "Reads that failed after retries.", self.source.failed_reads as f64);
        page.single("source_busy_seconds_total", "Time with a read in flight.", self.source.busy_seconds);
        page.single("stall_seconds_total", "Time that compute waited for reads.", self.stall_seconds);
        page.single("expert_seconds_total", "Time in expert products on the CPU.", self.expert_seconds);
        page.single("prefetch_issued_total", "Experts read on a forecast.", self.prefetch.issued as f64);
        page.single("prefetch_used_total", "Prefetched experts that were then routed.", self.prefetch.used as f64);
        page.single("prefetch_warmed_total", "Experts read from the warm profile.", self.prefetch.warmed as f64);
        let saved = self.conversations;
        page.single("prompt_cache_bytes", "The host's prompt cache.", saved.prompt_cache_bytes as f64);
        page.single("checkpoint_bytes", "The host's context checkpoints.", saved.checkpoint_bytes as f64);
        page.single("dropped_tokens_total", "Saved tokens dropped for want of memory.", saved.dropped_tokens as f64);
        let memory = self.memory;
        page.single("pinned_bytes", "Memory that a driver has pinned.", memory.pinned_bytes as f64);
        page.single("offered_bytes", "Memory that the kernel may take.", memory.offered_bytes as f64);
        page.single("lost_experts_total", "Experts that lost a page to the kernel.", memory.lost_experts as f64);
        page.single("offer_seconds_total", "Time spent offering and taking back.", memory.offer_seconds);
        page.single("swapped_bytes", "The process's memory in swap.", memory.swapped_bytes as f64);
        if let Some(drafts) = self.drafts {
            page.single("draft_steps_total", "Steps that checked a draft.", drafts.steps as f64);
            page.single("draft_seconds_total", "Their time.", drafts.seconds);
            page.single("draft_plain_seconds_total", "Their tokens' time without drafts.", drafts.plain_seconds);
        }
        if let Some(l1) = self.l1 {
            page.single("l1_promotions_total", "Experts that entered K.", l1.promotions as f64);
            page.single("l1_demotions_total", "Experts moved from K to L2.", l1.demotions as f64);
            page.single("l1_uploaded_bytes_total", "Expert bytes sent to devices.", l1.bytes_uploaded as f64);
            page.single("l1_downloaded_bytes_total", "Expert bytes fetched from devices.", l1.bytes_downloaded as f64);
            page.single("l1_upload_seconds_total", "Time spent handing uploads over.", l1.upload_seconds);
            page.single("l1_fence_waits_total", "Waits on a device event.", l1.fence_waits as f64);
        }
        if let Some(ssd) = self.ssd {
            for (name, help, value) in [
                ("ssd_budget_bytes", "The directories' caps.", ssd.budget_bytes),
                ("ssd_used_bytes", "What the directories hold, for every model.", ssd.used_bytes),
                ("ssd_resident", "Experts on the SSD.", ssd.resident),
                ("ssd_hits_total", "Experts read from the SSD.", ssd.hits),
                ("ssd_misses_total", "Experts read from the source instead.", ssd.misses),
                ("ssd_corrupt_total", "Entries that failed their check.", ssd.corrupt),
                ("ssd_evictions_total", "Entries removed to make room.", ssd.evictions),
                ("ssd_read_bytes_total", "Expert bytes read from the SSD.", ssd.bytes_read),
                ("ssd_written_bytes_total", "Bytes written to the SSD.", ssd.bytes_written),
                ("ssd_writes_total", "Entries written.", ssd.writes),
                ("ssd_failed_writes_total", "Writes that failed.", ssd.failed_writes),
                ("ssd_skipped_total", "Experts not written, as the writer was behind.", ssd.skipped),
            ] {
                page.single(name, help, value as f64);
            }
        }
        let by_disk = |field: fn(&DiskStats) -> f64| {
            self.disks.iter().enumerate().map(move |(number, disk)| (format!("{{disk=\"{number}\"}}"), field(disk)))
        };
        page.family(
            "disk_read_bytes_total",
            "Expert bytes read from the disk.",
            by_disk(|disk| disk.bytes_read as f64),
        );
        page.family("disk_reads_total", "Reads of the disk.", by_disk(|disk| disk.reads as f64));
        page.family("disk_failed_reads_total", "Reads that failed.", by_disk(|disk| disk.failed_reads as f64));
        page.family("disk_abandoned_reads_total", "Reads given up.", by_disk(|disk| disk.abandoned_reads as f64));
        page.family("disk_hung", "Whether the disk is not answering.", by_disk(|disk| f64::from(disk.hung)));
        page.family("disk_busy_seconds_total", "Time with a read in flight.", by_disk(|disk| disk.busy_seconds));
        page.family("disk_bytes_per_second", "The disk's recent rate.", by_disk(|disk| disk.bytes_per_second));
        if let Some(gathered) = self.gathered {
            page.single("gathered_bytes_total", "Bytes sent to devices for prompts.", gathered.bytes_uploaded as f64);
            page.single(
                "gathered_ahead_bytes_total",
                "Those sent a layer ahead.",
                gathered.bytes_uploaded_ahead as f64,
            );
        }
        if let Some(front) = self.front {
            page.single("front_uploads_total", "Layers rolled through a bank.", front.uploads as f64);
            page.single("front_uploaded_bytes_total", "Rolled bytes sent to devices.", front.bytes_uploaded as f64);
            page.single("front_fence_waits_total", "Waits on a device event.", front.fence_waits as f64);
        }
        // Two sets of experts can share a block, so the index keeps each series distinct.
        let layers = || {
            self.layers
                .iter()
                .enumerate()
                .map(|(index, layer)| (format!("{{index=\"{index}\",layer=\"{}\"}}", layer.layer), layer))
        };
        page.family("layer_hits_total", "Hits by layer.", layers().map(|(labels, layer)| (labels, layer.hits as f64)));
        page.family(
            "layer_misses_total",
            "Misses by layer.",
            layers().map(|(labels, layer)| (labels, layer.misses as f64)),
        );
        page.into_text()
    }
}
