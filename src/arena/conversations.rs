//! Making way for the host's saved conversations, which are worth far more than cold experts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::config::Config;
use super::elastic::Resizer;
use super::make_room::make_room;
use super::tiers::Tiers;
use crate::MIB;
use crate::os;
use crate::sizing::elastic::{self, START_UP_HEADROOM};
use crate::sizing::saved_state::{self, KEPT_FREE, SavedState};
use crate::sizing::{ArenaLimits, HostLimits};
use crate::telemetry::ConversationStats;

/// How long to wait for slots that are being read into, or written out, before state is dropped instead.
const PATIENCE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(2);
/// Conversations are said to keep the arena small once they hold one part in this many of its size.
const NOTABLE_SHARE: u64 = 8;

/// Memory that the host is about to fill.
#[derive(Clone, Copy)]
pub(crate) struct Need {
    pub bytes: u64,
    /// What would be lost if it did without. `None` if it cannot, as with compute buffers.
    pub tokens: Option<u64>,
}

pub(crate) struct Way {
    /// The indices of the states that the host must drop first.
    pub drops: Vec<usize>,
    pub is_clear: bool,
}

pub(super) struct Conversations {
    tiers: Arc<Tiers>,
    resizer: Arc<Mutex<Resizer>>,
    config: Config,
    smallest_bytes: u64,
    stats: Mutex<ConversationStats>,
}

impl Conversations {
    pub(super) fn new(tiers: Arc<Tiers>, resizer: Arc<Mutex<Resizer>>, config: &Config) -> Self {
        let smallest_bytes = ArenaLimits::of(tiers.source.layout()).smallest_elastic;
        Self { tiers, resizer, config: config.clone(), smallest_bytes, stats: Mutex::default() }
    }

    fn yieldable_bytes(&self) -> u64 {
        if !self.config.can_shrink() {
            return 0;
        }
        self.tiers.ram.allocated_bytes().saturating_sub(self.smallest_bytes)
    }

    pub(super) fn limits(&self, held_bytes: u64) -> HostLimits {
        let mut resizer = self.resizer.lock();
        let attainable = resizer.available(&self.tiers.ram).saturating_add(self.yieldable_bytes());
        saved_state::host_limits(&self.config.host_memory, attainable.saturating_add(held_bytes))
    }

    /// Shrinks the arena until `bytes` can be taken. Returns what is still lacking.
    fn shrink_for(&self, bytes: u64) -> u64 {
        let ram = &self.tiers.ram;
        let headroom =
            if self.config.is_elastic() { elastic::settled_headroom(ram.allocated_bytes()) } else { KEPT_FREE };
        let started = Instant::now();
        let mut resizer = self.resizer.lock();
        loop {
            let wanted = bytes.saturating_add(headroom).saturating_sub(resizer.available(ram));
            if wanted > 0 && self.yieldable_bytes() > 0 {
                resizer.given_to_host += ram.shrink(wanted).unwrap_or(0);
                // Else waves would go on leaving slots idle, for a shrink that is over.
                let _ = ram.shrink(0);
            }
            let lacking = bytes.saturating_add(KEPT_FREE).saturating_sub(resizer.available(ram));
            if lacking == 0 || self.yieldable_bytes() == 0 || started.elapsed() > PATIENCE {
                return lacking;
            }
            std::thread::sleep(PAUSE);
        }
    }

    /// Tries the arena, then the heap's free pages, then other servers' arenas. Returns what is still lacking.
    fn find_memory(&self, bytes: u64) -> u64 {
        if self.shrink_for(bytes) == 0 {
            return 0;
        }
        os::release_free_heap();
        let lacking = self.shrink_for(bytes);
        // An elastic neighbour with anything to give would have left more than this available.
        let may_have_neighbour = lacking <= bytes && self.config.available_bytes.is_none();
        if lacking > 0 && may_have_neighbour && make_room(bytes.saturating_add(KEPT_FREE - START_UP_HEADROOM)).is_ok() {
            return 0;
        }
        lacking
    }

    pub(super) fn make_way(&self, need: Need, held: &[SavedState]) -> Way {
        let lacking = self.find_memory(need.bytes);
        let drops = saved_state::choose_drops(held, lacking);
        if let Some(tokens) = need.tokens.filter(|_| drops.bytes < lacking) {
            self.note_dropped(tokens);
            return Way { drops: Vec::new(), is_clear: false };
        }
        self.note_dropped(drops.tokens);
        Way { drops: drops.indices, is_clear: true }
    }

    fn note_dropped(&self, tokens: u64) {
        if tokens == 0 {
            return;
        }
        self.stats.lock().dropped_tokens += tokens;
        let arena_mib = self.tiers.ram.allocated_bytes().div_ceil(MIB);
        self.tiers.log.warn(&format!(
            "the saved state of {tokens} tokens is dropped, as memory has run out and L2 cannot go below its \
             {arena_mib} MiB. They are computed again if they are needed, which can change the last bits"
        ));
    }

    pub(super) fn note_held(&self, prompt_cache_bytes: u64, checkpoint_bytes: u64) {
        let mut stats = self.stats.lock();
        stats.prompt_cache_bytes = prompt_cache_bytes;
        stats.checkpoint_bytes = checkpoint_bytes;
        drop(stats);
        if !self.config.is_elastic() {
            self.take_back();
        }
    }

    /// An arena with no governor regains here what conversations no longer need.
    fn take_back(&self) {
        let mut resizer = self.resizer.lock();
        if resizer.given_to_host > 0 {
            let spare = resizer.available(&self.tiers.ram).saturating_sub(2 * KEPT_FREE);
            let regained = self.tiers.ram.grow(spare).unwrap_or(0);
            resizer.given_to_host = resizer.given_to_host.saturating_sub(regained);
        }
    }

    pub(super) fn stats(&self) -> ConversationStats {
        *self.stats.lock()
    }

    /// What the live page should add to its verdict. Each sentence starts with a space.
    pub(super) fn remarks(&self) -> String {
        let ConversationStats { prompt_cache_bytes, checkpoint_bytes, dropped_tokens } = self.stats();
        let arena_bytes = self.tiers.ram.allocated_bytes();
        let held_bytes = prompt_cache_bytes.saturating_add(checkpoint_bytes);
        let mut text = String::new();
        if arena_bytes < self.tiers.ram.most_bytes() && held_bytes >= arena_bytes / NOTABLE_SHARE {
            let flag = if checkpoint_bytes > prompt_cache_bytes { "--ctx-checkpoints" } else { "--cache-ram" };
            text += &format!(
                " Saved conversations hold {} MiB that the arena would otherwise have. A lower {flag} gives it back, \
                 and older turns are then computed again.",
                held_bytes.div_ceil(MIB)
            );
        }
        if dropped_tokens > 0 {
            text += &format!(" Memory ran out, so the saved state of {dropped_tokens} tokens was dropped.");
        }
        text
    }
}
