//! Filling the tier straight from the source, with no arena.

use std::sync::Arc;

use memmap2::MmapMut;

use super::tier::{SsdConfig, SsdTier};
use super::writer::SsdWriter;
use crate::cache::Key;
use crate::error::{Code, Error, Result};
use crate::source::Source;
use crate::telemetry::{Log, SsdStats};

/// Copies experts in `order` until all are there or the tier is full. `progress` hears how many are there.
pub(crate) fn fill(
    config: &SsdConfig,
    source: &Arc<Source>,
    log: &Log,
    order: &[Key],
    mut progress: impl FnMut(u64),
) -> Result<SsdStats> {
    let unwritable = || Error::new(Code::Io, format!("cannot write to {}", config.directory.display()));
    let ssd = SsdTier::open(config, source, log)?;
    let mut writer = SsdWriter::open(&ssd).ok_or_else(unwritable)?;
    let layout = source.layout();
    let slot = MmapMut::map_anon(layout.largest_slot_bytes());
    let mut slot = slot.map_err(|error| Error::new(Code::OutOfMemory, error.to_string()))?;
    let mut present = ssd.stats().resident;
    for &key in order {
        if ssd.present.contains(key) {
            continue;
        }
        let layer = layout.layer_of(key);
        for (index, extent) in layer.extents.iter().enumerate() {
            source.read(key, index, &mut slot[extent.range_in_slot()])?;
        }
        writer.store(key, &slot[..layer.slot_bytes], None);
        if !ssd.present.contains(key) {
            break;
        }
        present += 1;
        progress(present);
    }
    let stats = ssd.stats();
    if stats.failed_writes == 0 { Ok(stats) } else { Err(unwritable()) }
}
