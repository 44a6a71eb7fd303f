//! Putting the source, the SSD tier and the RAM tier together.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::config::Config;
use super::model::Model;
use crate::cache::Key;
use crate::error::{Error, Result};
use crate::sizing::pools::{self, Pool};
use crate::source::{Source, SourceMeter};
use crate::telemetry::{Log, Usage};
use crate::tier::ram::{RamConfig, RamSize, RamTier, WriteBackConfig, WriteBackMode};
use crate::tier::ssd::{EntryBuffers, SsdConfig, SsdTier, SsdWriter};

/// All that the arena's threads use. A thread that is stuck in I/O keeps it after the arena has gone.
pub(super) struct Tiers {
    pub source: Arc<Source>,
    pub source_meter: SourceMeter,
    pub ssd: Option<Arc<SsdTier>>,
    pub ram: RamTier,
    pub usage: Usage,
    pub log: Log,
}

/// The two differ only for an elastic arena.
#[derive(Clone, Copy)]
pub(super) struct ArenaSize {
    pub start_bytes: u64,
    pub most_bytes: u64,
}

/// An exclusive tier needs a spare slot in every pool that evicts. They are counted from the size at start.
fn write_back_mode(config: &SsdConfig, at_start: &[Pool], pools: &[Pool], log: &Log) -> WriteBackMode {
    if config.inclusive {
        return WriteBackMode::OnArrival;
    }
    // Leftover bytes can give a pool a slot at one size that it lacks at a larger one.
    let spares_in = |(start, pool): (&Pool, &Pool)| start.spares().min(pool.shape.slots - pool.least_slots);
    let spares: Vec<u32> = at_start.iter().zip(pools).map(spares_in).collect();
    let lacks_a_spare = at_start.iter().zip(&spares).any(|(pool, &spares)| !pool.is_complete() && spares == 0);
    // An arena that starts very small has one pool for layers of every size.
    if lacks_a_spare || at_start.len() != pools.len() {
        log.warn("the SSD tier is inclusive, as RAM has no slot to spare for experts on their way out");
        return WriteBackMode::OnArrival;
    }
    WriteBackMode::OnEviction { spares }
}

impl Tiers {
    /// With the SSD tier's writer, if there is a tier and it can be written to.
    pub(super) fn open(model: &Model, config: &Config, size: ArenaSize) -> Result<(Self, Option<SsdWriter>)> {
        let pools = pools::divide(&model.layout, size.most_bytes)?;
        let at_start = pools::divide(&model.layout, size.start_bytes)?;
        let mut ssd = None;
        let mut writer = None;
        let mut write_back = None;
        if let Some(asked) = &config.ssd {
            let mode = write_back_mode(asked, &at_start, &pools, &model.log);
            let chosen = SsdConfig { inclusive: mode == WriteBackMode::OnArrival, ..asked.clone() };
            let tier = SsdTier::open(&chosen, &model.source, &model.log)?;
            writer = SsdWriter::open(&tier);
            if writer.is_some() {
                write_back = Some(WriteBackConfig { mode, below: tier.resident().clone() });
            }
            ssd = Some(tier);
        }
        let ram = RamConfig {
            size: if config.is_elastic() { RamSize::Least } else { RamSize::All },
            pools,
            policy: config.policy,
            stall_timeout: config.stall_timeout,
            write_back,
        };
        let tiers = Self {
            source: model.source.clone(),
            source_meter: SourceMeter::default(),
            ssd,
            ram: RamTier::new(model.layout.clone(), ram)?,
            usage: Usage::new(&model.layout.keys),
            log: model.log.clone(),
        };
        Ok((tiers, writer))
    }

    /// Fills RAM's slots until it is closed.
    pub(super) fn serve_reads(&self) {
        let mut buffers = EntryBuffers::default();
        let read = |key, extent, buffer: &mut [u8]| {
            let outcome = catch_unwind(AssertUnwindSafe(|| self.read(key, extent, buffer, &mut buffers)));
            outcome.unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
        };
        // It fails only once the tier has stopped, which every request then reports.
        let _ = self.ram.reader().run(read);
    }

    fn read(&self, key: Key, extent: usize, buffer: &mut [u8], buffers: &mut EntryBuffers) -> Result<()> {
        if let Some(ssd) = &self.ssd {
            let was_found = ssd.read(key, extent, buffer, buffers);
            if was_found {
                return Ok(());
            }
        }
        self.source_meter.read(&self.source, key, extent, buffer)
    }
}
