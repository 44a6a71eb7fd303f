//! Putting the source, the SSD tier and the RAM tier together.

use std::sync::Arc;

use parking_lot::Mutex;

use super::config::Config;
use super::disks::Disks;
use super::model::Model;
use super::watched_read::Desk;
use crate::error::{Error, Result};
use crate::os::OFFERS_WHILE_BUSY;
use crate::sizing::pools::{self, Pool};
use crate::source::{Source, SourceMeter};
use crate::telemetry::{Cost, LastAnswer, Log, RouteHistory, Usage};
use crate::tier::ram::{RamConfig, RamSize, RamTier, WriteBackConfig, WriteBackMode};
use crate::tier::ssd::{SsdConfig, SsdSet, SsdWriter};

/// All that the arena's threads use. A thread that is stuck in I/O keeps it after the arena has gone.
pub(super) struct Tiers {
    pub source: Arc<Source>,
    pub source_meter: SourceMeter,
    pub ssd: Arc<SsdSet>,
    pub disks: Disks,
    /// One for each reader.
    pub desks: Mutex<Vec<Arc<Desk>>>,
    pub ram: RamTier,
    pub usage: Usage,
    pub history: RouteHistory,
    pub last_answer: Mutex<LastAnswer>,
    pub log: Log,
}

/// With the number of its directory.
pub(super) type NumberedWriter = (usize, SsdWriter);

/// The two differ only for an elastic arena.
#[derive(Clone, Copy)]
pub(super) struct ArenaSize {
    pub start_bytes: u64,
    pub most_bytes: u64,
}

/// An exclusive tier needs a spare slot in every pool that evicts. They are counted from the size at start.
fn write_back_mode(is_inclusive: bool, at_start: &[Pool], pools: &[Pool], log: &Log) -> WriteBackMode {
    if is_inclusive {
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

fn open_writers(ssd: &SsdSet) -> Vec<NumberedWriter> {
    let numbered = ssd.directories().iter().enumerate();
    numbered.filter_map(|(number, directory)| Some((number, SsdWriter::open(directory)?))).collect()
}

impl Tiers {
    /// With a writer for each of the SSD tier's directories that can be written to.
    pub(super) fn open(
        model: &Model,
        config: &Config,
        ssds: &[SsdConfig],
        size: ArenaSize,
    ) -> Result<(Self, Vec<NumberedWriter>)> {
        if ssds.iter().any(|ssd| ssd.inclusive != ssds[0].inclusive) {
            return Err(Error::invalid("the SSD directories must all be inclusive, or all exclusive"));
        }
        let pools = pools::divide(&model.layout, size.most_bytes)?;
        let at_start = pools::divide(&model.layout, size.start_bytes)?;
        let mut configs = ssds.to_vec();
        let mode = configs.first().map(|asked| write_back_mode(asked.inclusive, &at_start, &pools, &model.log));
        for chosen in &mut configs {
            chosen.inclusive = mode == Some(WriteBackMode::OnArrival);
        }
        let ssd = Arc::new(SsdSet::open(&configs, &model.source, &model.log)?);
        let writers = open_writers(&ssd);
        let below = ssd.clone();
        let is_wanted = Box::new(move |key| below.is_wanted(key));
        let write_back = mode.filter(|_| !writers.is_empty()).map(|mode| WriteBackConfig { mode, is_wanted });
        let ram = RamConfig {
            size: if config.is_elastic() { RamSize::Least } else { RamSize::All },
            wants_lock: config.wants_lock && !(config.is_elastic() && OFFERS_WHILE_BUSY),
            pools,
            policy: config.policy,
            stall_timeout: config.stall_timeout,
            write_back,
        };
        let tiers = Self {
            source: model.source.clone(),
            source_meter: SourceMeter::default(),
            disks: Disks::new(model.source.clone(), ssd.clone(), config.stall_timeout),
            desks: Mutex::default(),
            ssd,
            ram: RamTier::new(model.layout.clone(), ram)?,
            usage: Usage::new(&model.layout.keys),
            history: RouteHistory::new(),
            last_answer: Mutex::default(),
            log: model.log.clone(),
        };
        Ok((tiers, writers))
    }

    pub(super) fn total_cost(&self) -> Cost {
        Cost { bytes_read: self.source.bytes_read() + self.ssd.bytes_read(), ..self.ram.cost() }
    }
}
