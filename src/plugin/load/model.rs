//! The cached model, and what the plug-in must find out about a host that tells it nothing.

use anyhow::{Context, Result};
use once_cell::sync::OnceCell;

use crate::arena::Arena;
use crate::engine::load::{CachedModel, print_report};
use crate::os;
use crate::sizing::ArenaLimits;
use crate::source::Scratch;

pub(crate) struct PluginModel {
    pub cached: CachedModel,
    pub name: String,
    /// The host then reads dense weights, or rows of a table, from the file as it computes.
    is_mapped_by_host: bool,
    /// What the host needs without any saved conversation.
    host_bytes_at_start: OnceCell<Option<u64>>,
}

fn host_bytes(arena: &Arena) -> Option<u64> {
    Some(os::anonymous_memory()?.saturating_sub(arena.ram().allocated_bytes()))
}

impl PluginModel {
    pub(super) fn new(cached: CachedModel, name: String, is_mapped_by_host: bool) -> Result<Self> {
        // The arena starts only with the first request, which is too late to hear of this.
        if let Some(budget) = cached.settings.l2_size.of_ram() {
            ArenaLimits::of(&cached.model.layout).check(budget).context("--expert-cache-l2-mib")?;
        }
        Ok(Self { cached, name, is_mapped_by_host, host_bytes_at_start: OnceCell::new() })
    }

    /// Starts it if need be. `compute_bytes` is what the host has set aside for its graphs, and not yet touched.
    pub(crate) fn arena(&self, compute_bytes: u64) -> Result<&Arena> {
        let arena = self.cached.arena(|config| config.host_memory.compute_bytes = compute_bytes)?;
        self.host_bytes_at_start.get_or_init(|| {
            if self.cached.settings.has_memory_report {
                print_report(&arena.memory_report());
            }
            host_bytes(arena).map(|bytes| bytes + compute_bytes)
        });
        Ok(arena)
    }

    /// The host does not say what its saved conversations take, so its growth since the start stands for that.
    pub(crate) fn arena_for_report(&self) -> Option<Arena> {
        let arena = self.cached.started_arena()?;
        if let (Some(now), Some(&Some(at_start))) = (host_bytes(arena), self.host_bytes_at_start.get()) {
            arena.note_saved(now.saturating_sub(at_start), 0);
        }
        Some(arena.clone())
    }

    pub(super) fn read(&self, file: usize, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let mut scratch = Scratch::default();
        bytes.copy_from_slice(self.cached.model.source.read_range(file, offset, bytes.len(), &mut scratch)?);
        Ok(())
    }

    /// After the host has computed part of a graph.
    pub(crate) fn check_what_the_host_read(&self) -> Result<()> {
        if self.is_mapped_by_host {
            self.cached.model.check()?;
        }
        Ok(())
    }
}
