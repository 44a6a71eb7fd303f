//! What an arena tells about itself.

use std::fmt::Write;

use super::handle::{Arena, Shared, UpperStats};
use crate::MIB;
use crate::cache::Key;
use crate::sizing::ram::Pool;
use crate::telemetry::{LayerMap, LayerStats, SourceStats, Stats, TierStats};

impl Arena {
    pub fn stats(&self) -> Stats {
        let Shared { model, config, exchange, memory, budget, ssd, .. } = &**self.shared();
        let ssd = ssd.as_ref().map(|ssd| ssd.stats());
        let state = exchange.lock();
        let cache = &state.schedule.cache;
        let with_residents =
            |(index, layer): (usize, &LayerStats)| LayerStats { resident: cache.resident_in(index), ..*layer };
        let layers: Vec<_> = state.schedule.layers.iter().enumerate().map(with_residents).collect();
        let UpperStats { l1, front } = *self.shared().upper.lock();
        Stats {
            l1,
            front,
            ssd,
            l2: TierStats {
                policy: config.policy,
                budget_bytes: if config.staging_only { 0 } else { *budget },
                allocated_bytes: memory.bytes(),
                slots: cache.capacity(),
                resident: cache.residents(),
                leases: cache.slots().iter().map(|slot| u64::from(slot.leases)).sum(),
                hits: layers.iter().map(|layer| layer.hits).sum(),
                misses: layers.iter().map(|layer| layer.misses).sum(),
                evictions: cache.evictions(),
            },
            source: SourceStats {
                expert_bytes: model.layout.expert_bytes(),
                direct: model.source.is_direct(),
                bytes_read: model.source.bytes_read(),
                reads: state.reads,
                failed_reads: state.failed_reads,
                busy_seconds: state.reading.elapsed().as_secs_f64(),
            },
            prefetch: state.schedule.prefetch,
            stall_seconds: state.stalled.elapsed().as_secs_f64(),
            expert_seconds: state.computing.as_secs_f64(),
            layers,
        }
    }

    /// Where each expert is, and how much it has been used.
    pub fn map(&self) -> Vec<LayerMap> {
        let Shared { model, exchange, ssd, in_l1, .. } = &**self.shared();
        let keys = &model.layout.keys;
        let on_ssd = |key| ssd.as_ref().is_some_and(|ssd| ssd.has(key));
        let mut tiers: Vec<char> = (0..keys.count() as Key).map(|key| if on_ssd(key) { 's' } else { '.' }).collect();
        let state = exchange.lock();
        state.schedule.cache.slots().iter().filter_map(|slot| slot.key).for_each(|key| tiers[key as usize] = '2');
        let heat = state.schedule.heat.clone();
        drop(state);
        in_l1.lock().iter().for_each(|&key| tiers[key as usize] = '1');
        let of_layer = |(index, layer): (usize, &crate::cache::layout::LayerLayout)| {
            let range = keys.of_layer(index).start as usize..keys.of_layer(index).end as usize;
            let uses = heat[range.clone()].iter().map(|&uses| uses as u64).collect();
            LayerMap { layer: layer.block, tiers: tiers[range].iter().collect(), uses }
        };
        model.layout.layers.iter().enumerate().map(of_layer).collect()
    }

    /// Where the arena's memory goes, for a log. The first line is the summary.
    pub fn memory_report(&self) -> String {
        let Shared { model, config, exchange, memory, pools, budget, ssd, .. } = &**self.shared();
        let slots = exchange.lock().schedule.cache.capacity();
        let mut text = format!(
            "L2 holds {slots} of {} experts in {} MiB (budget {} MiB, all experts {} MiB), policy {}, {} reads\n",
            model.layout.keys.count(),
            memory.bytes().div_ceil(MIB),
            budget / MIB,
            model.full_budget().div_ceil(MIB),
            config.policy,
            if model.source.is_direct() { "direct" } else { "buffered" },
        );
        if config.staging_only {
            text = format!("there is no L2: reads pass through {} MiB of RAM\n", memory.bytes().div_ceil(MIB));
        }
        if let Some(l1) = self.shared().upper.lock().l1 {
            let _ = writeln!(text, "{}", l1.summary());
        }
        if let Some(ssd) = ssd {
            let _ = writeln!(text, "{}", ssd.stats().summary());
        }
        for Pool { shape, slot_bytes, .. } in pools {
            let _ = writeln!(
                text,
                "L2 pool: {} slots of {} KiB, for {} layers",
                shape.slots,
                slot_bytes >> 10,
                shape.layers.len()
            );
        }
        let _ = writeln!(
            text,
            "L2 is {}locked in RAM; the smallest budget is {} MiB",
            if memory.is_locked() { "" } else { "not " },
            model.smallest_budget().div_ceil(MIB)
        );
        text
    }
}
