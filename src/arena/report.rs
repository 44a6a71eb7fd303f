//! What an arena tells about itself, gathered from each tier.

use std::fmt::Write;
use std::time::Duration;

use super::config::Config;
use super::tiers::Tiers;
use crate::MIB;
use crate::cache::Key;
use crate::os;
use crate::sizing::ArenaLimits;
use crate::telemetry::{
    ConversationStats, DeviceReport, DraftStats, LayerMap, MemoryStats, SsdStats, Stats, TierStats,
};

pub(super) struct Report<'a> {
    pub tiers: &'a Tiers,
    pub device: &'a DeviceReport,
    pub config: &'a Config,
    pub conversations: ConversationStats,
    pub drafts: Option<DraftStats>,
    pub limits: ArenaLimits,
    pub budget_bytes: u64,
    pub computing: Duration,
}

impl Report<'_> {
    pub(super) fn stats(&self) -> Stats {
        let Tiers { source, source_meter, ssd, disks, ram, .. } = self.tiers;
        let offers = ram.offers();
        let ram = ram.counters();
        let budget_bytes = if self.config.staging_only { 0 } else { self.budget_bytes };
        let l1 = *self.device.l1.lock();
        let front = *self.device.front.lock();
        let gathered = *self.device.gathered.lock();
        Stats {
            l1,
            front,
            gathered,
            l2: TierStats { policy: self.config.policy, budget_bytes, ..ram.tier },
            ssd: ssd.stats().map(|ssd| SsdStats {
                skipped: ram.skipped_write_backs,
                misses: disks.experts_from_model(),
                ..ssd
            }),
            disks: disks.stats(),
            source: source_meter.stats(source),
            prefetch: ram.prefetch,
            conversations: self.conversations,
            drafts: self.drafts,
            memory: MemoryStats {
                offered_bytes: offers.bytes,
                pinned_bytes: self.tiers.ram.pinned_bytes(),
                lost_experts: offers.lost_experts,
                offer_seconds: offers.time.as_secs_f64(),
                swapped_bytes: os::swapped_bytes(),
            },
            stall_seconds: ram.stalled.as_secs_f64(),
            expert_seconds: self.computing.as_secs_f64(),
            layers: ram.layers,
        }
    }

    pub(super) fn map(&self) -> Vec<LayerMap> {
        let layout = self.tiers.source.layout();
        let mut map = Vec::new();
        for (index, layer) in layout.layers.iter().enumerate() {
            let keys = layout.keys.of_layer(index);
            map.push(LayerMap {
                layer: layer.block,
                tiers: keys.clone().map(|key| self.highest_tier(key)).collect(),
                uses: keys.map(|key| self.tiers.usage.uses(key)).collect(),
            });
        }
        map
    }

    fn highest_tier(&self, key: Key) -> char {
        if self.device.resident.contains(key) {
            '1'
        } else if self.tiers.ram.resident().contains(key) {
            '2'
        } else if self.tiers.ssd.contains(key) {
            's'
        } else {
            '.'
        }
    }

    pub(super) fn log_summary(&self) {
        self.tiers.log.info(&self.ram_summary());
        if let Some(nodes) = self.tiers.ram.interleaved_nodes() {
            self.tiers.log.info(&format!("L2 is interleaved over {nodes} NUMA nodes"));
        }
        if let Some(advice) = os::swap_advice().filter(|_| !self.tiers.ram.is_locked()) {
            self.tiers
                .log
                .info(&format!("weights could be swapped out when memory is short; to prevent that, {advice}"));
        }
        for line in self.ssd_summary() {
            self.tiers.log.info(&line);
        }
    }

    fn ssd_summary(&self) -> Vec<String> {
        let mut lines: Vec<String> = self.tiers.ssd.stats().iter().map(SsdStats::summary).collect();
        for (number, disk) in self.tiers.disks.stats().iter().enumerate() {
            let sharing = if disk.holds_model { ", as the model is, so it adds no speed" } else { "" };
            for directory in &disk.directories {
                lines.push(format!(
                    "{} has {} of them, and is on disk {number}{sharing}",
                    directory.path, directory.resident
                ));
            }
        }
        lines
    }

    fn ram_summary(&self) -> String {
        let tier = self.tiers.ram.counters().tier;
        let allocated = tier.allocated_bytes.div_ceil(MIB);
        if self.config.staging_only {
            return format!("there is no L2: reads pass through {allocated} MiB of RAM");
        }
        format!(
            "L2 holds {} of {} experts in {allocated} MiB (budget {} MiB, all experts {} MiB), policy {}, {} reads",
            tier.slots,
            self.tiers.source.layout().keys.count(),
            self.budget_bytes / MIB,
            self.limits.full.div_ceil(MIB),
            self.config.policy,
            if self.tiers.source.is_direct() { "direct" } else { "buffered" },
        )
    }

    pub(super) fn memory(&self) -> String {
        let ram = &self.tiers.ram;
        let mut text = self.ram_summary() + "\n";
        if let Some(l1) = *self.device.l1.lock() {
            let _ = writeln!(text, "{}", l1.summary());
        }
        for line in self.ssd_summary() {
            let _ = writeln!(text, "{line}");
        }
        for (pool, slots) in ram.pools().iter().zip(ram.counters().slots_in_service) {
            let kib = pool.slot_bytes >> 10;
            let _ = writeln!(text, "L2 pool: {slots} slots of {kib} KiB, for {} layers", pool.shape.layers.len());
        }
        let locked = if ram.is_locked() { "locked" } else { "not locked" };
        let smallest = self.limits.smallest.div_ceil(MIB);
        let _ = writeln!(text, "L2 is {locked} in RAM; the smallest budget is {smallest} MiB");
        text
    }
}
