//! A bounded cache of a mixture-of-experts model's experts, for models that are larger than memory.
//!
//! Describe where the experts lie with a [`Model`], give it memory with an [`Arena`], and ask for each layer's routed
//! experts through a [`Session`]. `include/expert_arena.h` offers the same to C, and adds the device tier and the
//! kernels.

mod arena;
mod cache;
mod cache_directory;
#[doc(hidden)]
mod engine;
mod error;
#[allow(unsafe_code)]
mod ffi;
mod ggml_type;
#[doc(hidden)]
mod gguf;
#[allow(unsafe_code)]
mod kernels;
mod os;
#[allow(unsafe_code)]
mod patched;
mod places;
#[doc(hidden)]
mod plugin;
mod prefetch;
mod prompts;
#[doc(hidden)]
mod sizing;
mod source;
mod store;
mod telemetry;
mod tier;
#[doc(hidden)]
mod typed;
mod view;
#[doc(hidden)]
mod workers;

pub use arena::{Arena, Config, Model, Session};
pub use cache::layout::{
    Layer, MAX_BATCH_IDS, MAX_EXPERTS, MAX_EXPERTS_PER_LAYER, MAX_FILES, MAX_LAYERS, MAX_PART_BYTES, MAX_PARTS, Part,
};
pub use cache::policy::PolicyKind;
pub use error::{Code, Error, Result};
pub use ffi::ABI_VERSION;
pub use prefetch::{RouterWeights, Selection};
pub use sizing::{HostLimits, HostMemory};
pub use telemetry::{
    ConversationStats, DeviceStats, DirectoryStats, DiskStats, DraftStats, FrontStats, GatherStats, LayerMap,
    LayerStats, Level, Log, MemoryStats, PrefetchStats, SourceStats, SsdStats, Stats, TierStats,
};
pub use tier::ram::{ExpertLease, Wave};
pub use tier::ssd::{MAX_SSD_DIRECTORIES, SsdConfig};

/// For the `expert-arena` command, which shares this package. None of it is promised to stay.
#[doc(hidden)]
pub mod internal {
    pub use crate::cache_directory::{OWN_FOLDER_MARK, cache_directory, make_own_folder};
    pub use crate::ggml_type::GgmlType;
    pub use crate::kernels::SampleWeights;
    #[cfg(windows)]
    pub use crate::os::kill_with_this_process;
    pub use crate::os::{
        available_memory, drop_from_page_cache, is_in_page_cache, keep_resident, limited_cores, memory_headroom,
        settled_available_memory, swap_advice, total_memory,
    };
    pub use crate::places::{PLACES_FOLDER, noted_places};
    pub use crate::prompts::{PromptFolder, PromptModel, PromptSelection, StoredConversation};
    pub use crate::source::measure_reads;
    pub use crate::telemetry::Trace;
    pub use crate::tier::ssd::{SsdFolder, SsdModel};

    pub mod gguf {
        pub use crate::gguf::*;
    }
    pub mod plugin {
        pub use crate::plugin::*;
    }
    pub mod settings {
        pub use crate::engine::settings::*;
    }
    pub mod sizing {
        pub use crate::sizing::*;
    }
    pub mod typed {
        pub use crate::typed::*;
    }
    pub mod workers {
        pub use crate::workers::*;
    }
}

/// Identifies the sources that this library was built from.
pub const BUILD_ID: &str = env!("EXPERT_ARENA_BUILD_ID");

pub(crate) const MIB: u64 = 1 << 20;
