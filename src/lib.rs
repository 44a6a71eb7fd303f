//! A bounded cache of a mixture-of-experts model's experts, for models that are larger than memory.
//!
//! Describe where the experts lie with a [`Model`], give it memory with an [`Arena`], and ask for each layer's routed
//! experts through a [`Session`]. `include/expert_arena.h` offers the same to C.

mod cache;
mod device;
mod error;
#[allow(unsafe_code)]
mod ffi;
mod host;
#[allow(unsafe_code)]
mod kernels;
mod layout;
mod os;
mod storage;
mod telemetry;

pub use cache::policy::PolicyKind;
pub use cache::replay::Trace;
pub use error::{Code, Error, Result};
pub use ffi::ABI_VERSION;
pub use host::{Arena, Config, ExpertLease, Model, RouterWeights, Selection, Session, Wave, comfortable_budget};
pub use kernels::SampleWeights;
pub use layout::{
    Layer, MAX_BATCH_IDS, MAX_EXPERTS, MAX_EXPERTS_PER_LAYER, MAX_FILES, MAX_LAYERS, MAX_PART_BYTES, MAX_PARTS, Part,
};
pub use os::{
    available_memory, cache_directory, drop_from_page_cache, keep_resident, memory_headroom, settled_available_memory,
};
pub use storage::{SsdConfig, SsdFolder, SsdModel, measure_reads};
pub use telemetry::{
    DeviceStats, FrontStats, LayerMap, LayerStats, Level, Log, PrefetchStats, SourceStats, SsdStats, Stats, TierStats,
};

/// Identifies the sources that this library was built from.
pub const BUILD_ID: &str = env!("EXPERT_ARENA_BUILD_ID");

pub(crate) const MIB: u64 = 1 << 20;
