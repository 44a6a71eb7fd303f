//! Measuring memory for a new arena, and telling the user what came of it.

use super::config::Config;
use super::make_room::make_room;
use super::tiers::ArenaSize;
use crate::MIB;
use crate::error::{Code, Error, Result};
use crate::os::{self, MemoryGauge};
use crate::sizing::{RamDivision, RamRequest};
use crate::telemetry::Log;

pub(super) fn open_gauge(config: &Config) -> Result<MemoryGauge> {
    let gauge = config.available_bytes.map_or_else(MemoryGauge::new, MemoryGauge::starting_at);
    // The gauge takes a file that it cannot open for a limit that is not there. If none is left now, that may be why.
    if !os::can_open_a_file() {
        return Err(Error::new(Code::Io, "cannot watch memory, as too many files are open; raise `ulimit -n` by 32"));
    }
    Ok(gauge)
}

pub(super) fn choose(config: &Config, request: RamRequest, gauge: &mut MemoryGauge, log: &Log) -> Result<ArenaSize> {
    let division = match config.available_bytes {
        Some(stated) => request.divide(stated),
        None => divide_memory(request, gauge),
    };
    let size = arena_size(config, request, &division)?;
    log_division(log, config, request, &division);
    Ok(size)
}

/// Before it refuses, it asks elastic neighbours for room, and looks again in case the first look caught a dip.
fn divide_memory(request: RamRequest, gauge: &mut MemoryGauge) -> RamDivision {
    let division = request.divide(gauge.available());
    if division.arena_bytes().is_ok() {
        return division;
    }
    // If this fails, so does the division, with the whole sum.
    let _ = make_room(division.least_available());
    request.divide(gauge.settled())
}

fn arena_size(config: &Config, request: RamRequest, division: &RamDivision) -> Result<ArenaSize> {
    let start_bytes = division.arena_bytes()?;
    // A figure that the OS gets wrong may not fall as the arena grows, so only the user's own is grown into.
    let may_grow = config.is_elastic() && config.available_bytes.is_none();
    Ok(ArenaSize { start_bytes, most_bytes: if may_grow { request.most_arena_bytes() } else { start_bytes } })
}

fn log_division(log: &Log, config: &Config, request: RamRequest, division: &RamDivision) {
    log.info(&format!("sized from memory: {}", division.sum()));
    let Some(budget) = config.budget_bytes.filter(|_| !config.staging_only) else { return };
    if request.most_arena_bytes() <= division.comfortable() {
        return;
    }
    let outcome = if config.elastic { "does not fit now, so L2 starts smaller" } else { "leaves little memory" };
    log.warn(&format!("a budget of {} MiB {outcome}", budget / MIB));
}
