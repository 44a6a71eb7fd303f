//! Making an arena, and asking it for reports.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::time::Duration;

use super::boundary::{c_string, guarded};
use super::handles::{Handle, Table};
use super::model::MODELS;
use super::pointers::{In, Out};
use super::types::{CConfig, CHostMemory, given};
use crate::cache_directory;
use crate::{Arena, Config, Error, HostMemory, MAX_SSD_DIRECTORIES, Model, PolicyKind, Result, SsdConfig};

const NO_DEFERRED_WAIT: u32 = 1;
const NO_PREFETCH: u32 = 2;
const WARM_PROFILE: u32 = 4;
const STAGING_ONLY: u32 = 8;
const SSD_INCLUSIVE: u32 = 16;
const ELASTIC: u32 = 32;
const ALL_FLAGS: u32 = NO_DEFERRED_WAIT | NO_PREFETCH | WARM_PROFILE | STAGING_ONLY | SSD_INCLUSIVE | ELASTIC;

const REPORT_JSON: u32 = 0;
const REPORT_PROMETHEUS: u32 = 1;
const REPORT_MEMORY: u32 = 2;
const REPORT_ROUTES: u32 = 3;
const REPORT_MAP: u32 = 4;

pub(super) static ARENAS: Table<Arena> = Table::new("arena");

thread_local! {
    static LAST_REPORT: RefCell<CString> = RefCell::default();
}

pub(super) fn policy_from(number: u32) -> Result<PolicyKind> {
    PolicyKind::ALL
        .iter()
        .copied()
        .find(|&kind| kind as u32 == number)
        .ok_or_else(|| Error::invalid(format!("unknown policy {number}")))
}

fn host_memory_from(host: CHostMemory) -> HostMemory {
    let CHostMemory {
        checkpoints,
        checkpoint_bytes,
        compute_bytes,
        companion_bytes,
        table_bytes,
        prompt_cache_bytes,
        ..
    } = host;
    HostMemory { compute_bytes, companion_bytes, table_bytes, prompt_cache_bytes, checkpoint_bytes, checkpoints }
}

fn ssds_from(config: &CConfig) -> Result<Vec<SsdConfig>> {
    const MORE: &str = "more_ssd_directories";
    let mut directories = Vec::from_iter(config.ssd_directory.optional_path("ssd_directory")?);
    if let Some(count) = given(config.more_ssd_directory_count) {
        for directory in config.more_ssd_directories.slice(count, MAX_SSD_DIRECTORIES - 1, MORE)? {
            directories.push(directory.path(MORE)?);
        }
    }
    let budget_bytes = given(config.ssd_budget_bytes);
    let inclusive = config.flags & SSD_INCLUSIVE != 0;
    Ok(directories.into_iter().map(|directory| SsdConfig { directory, budget_bytes, inclusive }).collect())
}

fn config_from(config: &CConfig, model: &Model) -> Result<Config> {
    if config.flags & !ALL_FLAGS != 0 {
        return Err(Error::invalid(format!("unknown flags in {:#x}", config.flags)));
    }
    let mut profile_directory = None;
    if config.flags & WARM_PROFILE != 0 {
        let stated = config.profile_directory.optional_path("profile_directory")?;
        profile_directory = stated.or_else(|| cache_directory::profile_directory(&model.log));
    }
    Ok(Config {
        budget_bytes: given(config.budget_bytes),
        elastic: config.flags & ELASTIC != 0,
        available_bytes: given(config.available_bytes),
        park_timeout: given(config.park_timeout_ms).map(Duration::from_millis),
        reserved_bytes: config.reserved_bytes,
        host_memory: config.host_memory.read_optional("host_memory")?.map(host_memory_from).unwrap_or_default(),
        policy: policy_from(config.policy)?,
        staging_only: config.flags & STAGING_ONLY != 0,
        deferred_wait: config.flags & NO_DEFERRED_WAIT == 0,
        prefetch: config.flags & NO_PREFETCH == 0,
        stall_timeout: match config.stall_timeout_ms {
            0 => Config::default().stall_timeout,
            millis => Duration::from_millis(millis.into()),
        },
        profile_directory,
        trace: config.trace_path.optional_path("trace_path")?,
        ..Config::default()
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_policy_from_name(name: In<c_char>, policy: Out<u32>) -> i32 {
    guarded(|| {
        policy.check("policy")?.set(name.text("name")?.parse::<PolicyKind>()? as u32);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_new(model: Handle<Model>, config: In<CConfig>, arena: Out<Handle<Arena>>) -> i32 {
    guarded(|| {
        let model = MODELS.get(model)?;
        let config = config.read("config")?;
        let arena = arena.check("arena")?;
        arena.set(ARENAS.insert(Arena::with_ssds(&model, &config_from(&config, &model)?, &ssds_from(&config)?)?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_free(arena: Handle<Arena>) -> i32 {
    guarded(|| ARENAS.remove(arena))
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_host_limits(
    arena: Handle<Arena>,
    held_bytes: u64,
    prompt_cache_bytes: Out<u64>,
    checkpoints: Out<u32>,
) -> i32 {
    guarded(|| {
        let prompt_cache_bytes = prompt_cache_bytes.check("prompt_cache_bytes")?;
        let checkpoints = checkpoints.check("checkpoints")?;
        let limits = ARENAS.get(arena)?.host_limits(held_bytes);
        prompt_cache_bytes.set(limits.prompt_cache_bytes);
        checkpoints.set(limits.checkpoints);
        Ok(())
    })
}

pub(super) fn report_of(arena: &Arena, kind: u32) -> Result<String> {
    match kind {
        REPORT_JSON => Ok(arena.stats_as_json()),
        REPORT_PROMETHEUS => Ok(arena.stats().prometheus()),
        REPORT_MEMORY => Ok(arena.memory_report()),
        REPORT_ROUTES => Ok(arena.stats().route_report()),
        REPORT_MAP => Ok(arena.map_as_json()),
        _ => Err(Error::invalid(format!("unknown report {kind}"))),
    }
}

pub(super) fn give_report(report: &str, text: Out<*const c_char>) -> Result<()> {
    let text = text.check("text")?;
    LAST_REPORT.set(c_string(report));
    text.set(LAST_REPORT.with_borrow(|report| report.as_ptr()));
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_report(arena: Handle<Arena>, kind: u32, text: Out<*const c_char>) -> i32 {
    guarded(|| {
        let arena = ARENAS.get(arena)?;
        give_report(&report_of(&arena, kind)?, text)
    })
}
