//! Every Rust item that the release documents. If one goes, or changes its type, this file stops compiling.
#![allow(clippy::type_complexity)]

use std::fmt::{Debug, Display};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use expert_arena::*;
use serde::Serialize;

macro_rules! fields {
    ($owner:ty { $($name:ident: $kind:ty),+ $(,)? }) => {
        const _: fn(&mut $owner) = |owner| {
            $(let _: &mut $kind = &mut owner.$name;)+
        };
    };
}

macro_rules! implement {
    ($($owner:ty),+ => $($bounds:tt)+) => {
        const _: fn() = || {
            fn check<T: $($bounds)+>() {}
            $(check::<$owner>();)+
        };
    };
}

// Constants.

const _: u32 = ABI_VERSION;
const _: &str = BUILD_ID;

// Methods.

const _: fn(&Error) -> Code = Error::code;
const _: fn(Result<u8>) -> std::result::Result<u8, Error> = std::convert::identity;
const _: fn(fn(Level, &str)) -> Log = Log::new;
const _: &[PolicyKind] = PolicyKind::ALL;

const _: fn(&[PathBuf], &[Layer], Log) -> Result<Arc<Model>> = Model::open;
const _: fn(&Model, u32, &RouterWeights) -> Result<()> = Model::set_router;
const _: fn(&Model) -> Result<()> = Model::check;
const _: fn(&Model) -> u64 = Model::smallest_budget;
const _: fn(&Model) -> u64 = Model::full_budget;
const _: fn(&Model, &SsdConfig, Option<&Path>, Box<dyn FnMut(u64)>) -> Result<SsdStats> = Model::warm_ssd;

const _: fn(&Arc<Model>, &Config) -> Result<Arena> = Arena::new;
const _: fn(&Arena) -> Stats = Arena::stats;
const _: fn(&Arena) -> Vec<LayerMap> = Arena::map;
const _: fn(&Arena) -> String = Arena::memory_report;
const _: fn(&Arena, u64) -> HostLimits = Arena::host_limits;
const _: fn(&Arena, Vec<bool>) -> Result<()> = |arena, keep| arena.settle_trace(keep.into_iter());

const _: fn(&Arena) -> Session = Session::new;
const _: fn(&mut Session, u32, &[i32], u32) -> Result<()> = Session::route;
const _: fn(&mut Session, u32) -> Result<Wave<'_>> = Session::wave;
const _: fn(&mut Session, &[f32]) -> Result<()> = |session, rows| session.forecast(rows.chunks(4));
const _: fn(&mut Session) = Session::computed;
const _: fn(&mut Session, bool) = Session::end_step;
const _: fn(&mut Session) -> usize = Session::hold_trace;

// What a wave lends outlives the wave itself.
const _: for<'a> fn(Wave<'a>) -> &'a [ExpertLease] = |wave| wave.leases();
const _: for<'a> fn(Wave<'a>, usize, u32) -> Result<&'a [u8]> = |wave, index, part| wave.wait(index, part);
const _: fn(&Wave) -> usize = |wave| wave.remaining();
const _: fn(&ExpertLease) -> u32 = ExpertLease::expert;

const _: fn(PathBuf) -> SsdConfig = SsdConfig::new;
const _: fn(&'static str) -> SsdConfig = SsdConfig::new;

const _: fn(&Stats) -> String = Stats::route_report;
const _: fn(&Stats) -> String = Stats::prometheus;

// Users write these two as literals, so they can gain no field.

const _: fn(u32, u64) -> Part = |file, number| Part { file, offset: number, stride: number, bytes: number };
const _: fn(u32, Vec<Part>) -> Layer = |number, parts| Layer { block: number, experts: number, top_k: number, parts };

// Fields.

fields!(Config {
    budget_bytes: Option<u64>,
    elastic: bool,
    available_bytes: Option<u64>,
    reserved_bytes: u64,
    host_memory: HostMemory,
    policy: PolicyKind,
    staging_only: bool,
    deferred_wait: bool,
    prefetch: bool,
    stall_timeout: Duration,
    profile_directory: Option<PathBuf>,
    trace: Option<PathBuf>,
    ssd: Option<SsdConfig>,
    more_ssds: Vec<SsdConfig>,
    park_timeout: Option<Duration>,
});
fields!(RouterWeights<'static> {
    weights: &[f32],
    bias: &[f32],
    selection: Selection,
    selection_bias: &[f32],
    input_gains: &[f32],
});
fields!(HostMemory {
    compute_bytes: u64,
    companion_bytes: u64,
    table_bytes: u64,
    prompt_cache_bytes: u64,
    checkpoint_bytes: u64,
    checkpoints: u32,
});
fields!(HostLimits { prompt_cache_bytes: u64, checkpoints: u32 });
fields!(SsdConfig { directory: PathBuf, budget_bytes: Option<u64>, inclusive: bool });
fields!(Stats {
    l1: Option<DeviceStats>,
    l2: TierStats,
    front: Option<FrontStats>,
    ssd: Option<SsdStats>,
    source: SourceStats,
    disks: Vec<DiskStats>,
    prefetch: PrefetchStats,
    stall_seconds: f64,
    expert_seconds: f64,
    layers: Vec<LayerStats>,
});
fields!(TierStats {
    policy: PolicyKind,
    budget_bytes: u64,
    allocated_bytes: u64,
    slots: u64,
    resident: u64,
    leases: u64,
    hits: u64,
    misses: u64,
    evictions: u64,
});
fields!(DeviceStats {
    tier: TierStats,
    transient_slots: u32,
    ring_buffers: u32,
    promotions: u64,
    demotions: u64,
    bytes_uploaded: u64,
    bytes_downloaded: u64,
    fence_waits: u64,
    upload_seconds: f64,
});
fields!(FrontStats { uploads: u64, bytes_uploaded: u64, fence_waits: u64 });
fields!(SsdStats {
    inclusive: bool,
    budget_bytes: u64,
    used_bytes: u64,
    resident: u64,
    hits: u64,
    misses: u64,
    corrupt: u64,
    evictions: u64,
    bytes_read: u64,
    bytes_written: u64,
    writes: u64,
    failed_writes: u64,
    skipped: u64,
});
fields!(SourceStats {
    expert_bytes: u64,
    direct: bool,
    bytes_read: u64,
    reads: u64,
    failed_reads: u64,
    busy_seconds: f64,
});
fields!(DiskStats {
    holds_model: bool,
    directories: Vec<DirectoryStats>,
    bytes_read: u64,
    reads: u64,
    failed_reads: u64,
    abandoned_reads: u64,
    hung: bool,
    busy_seconds: f64,
    bytes_per_second: f64,
});
fields!(DirectoryStats {
    path: String,
    budget_bytes: u64,
    used_bytes: u64,
    resident: u64,
    corrupt: u64,
    bytes_read: u64,
    bytes_written: u64,
    failed_writes: u64,
});
fields!(PrefetchStats { issued: u64, used: u64, warmed: u64 });
fields!(LayerStats { layer: u32, experts: u32, resident: u32, l1_hits: u64, hits: u64, misses: u64 });
fields!(LayerMap { layer: u32, tiers: String, uses: Vec<u64> });

// Traits.

implement!(Model, Session, Wave => Send + Sync + Unpin);
implement!(Arena => Clone + Send + Sync + Unpin);
implement!(Log => Clone + Default + Send + Sync);
implement!(Error => Clone + std::error::Error + Send + Sync + 'static);
implement!(Code, Level, ExpertLease, Part => Copy + Debug + Eq + Send + Sync);
implement!(Layer => Clone + Debug + Eq + Send + Sync);
implement!(Selection => Copy + Debug + Default + Eq + Send + Sync);
implement!(PolicyKind => Copy + Debug + Default + Eq + Display + FromStr<Err = Error> + Serialize + Send + Sync);
implement!(Config => Clone + Debug + Default + Send + Sync);
implement!(SsdConfig => Clone + Debug + Send + Sync);
implement!(RouterWeights => Copy + Debug + Default + Send + Sync);
implement!(LayerMap, DiskStats, DirectoryStats => Clone + Debug + Serialize + Send + Sync);
implement!(Stats, SourceStats => Clone + Debug + Default + Serialize + Send + Sync);
implement!(TierStats, DeviceStats, FrontStats, SsdStats => Copy + Debug + Default + Serialize + Send + Sync);
implement!(PrefetchStats, LayerStats => Copy + Debug + Default + Serialize + Send + Sync);

#[test]
fn limits_keep_their_values() {
    let sizes: [usize; 5] = [MAX_FILES, MAX_LAYERS, MAX_EXPERTS, MAX_PARTS, MAX_BATCH_IDS];
    assert_eq!(sizes, [1024, 1024, 1 << 20, 8, 1 << 24]);
    assert_eq!(MAX_EXPERTS_PER_LAYER, 16_384_u32);
    assert_eq!(MAX_SSD_DIRECTORIES, 8_usize);
    assert_eq!(MAX_PART_BYTES, 1_u64 << 31);
}

#[test]
fn variants_keep_their_numbers() {
    let codes = [
        Code::InvalidArgument,
        Code::Limit,
        Code::BudgetTooSmall,
        Code::OutOfMemory,
        Code::Io,
        Code::SourceChanged,
        Code::Stalled,
        Code::Stale,
        Code::Busy,
        Code::Panic,
        Code::AbiMismatch,
        Code::Device,
    ];
    assert_eq!(codes.map(|code| code as i32), [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]);
    assert_eq!([Level::Info, Level::Warning].map(|level| level as u32), [0, 1]);
    let selections = [Selection::Logit, Selection::Sigmoid, Selection::SqrtSoftplus];
    assert_eq!(selections.map(|selection| selection as u32), [0, 1, 2]);
}

#[test]
fn policies_keep_their_numbers_names_and_aliases() {
    let policies = [PolicyKind::Reuse, PolicyKind::Lru, PolicyKind::Lfu, PolicyKind::Slfu, PolicyKind::WTinyLfu];
    assert!(PolicyKind::ALL.starts_with(&policies));
    assert_eq!(policies.map(|policy| policy as u32), [0, 1, 2, 3, 4]);
    for (policy, name) in policies.into_iter().zip(["reuse", "lru", "lfu", "slfu", "wtinylfu"]) {
        assert_eq!(policy.to_string(), name);
        assert_eq!(name.parse::<PolicyKind>().unwrap(), policy);
    }
    assert_eq!("cumulative-lfu".parse::<PolicyKind>().unwrap(), PolicyKind::Slfu);
    assert_eq!("wtinylfu-w10-slru-p80".parse::<PolicyKind>().unwrap(), PolicyKind::WTinyLfu);
}
