//! The model whose experts are cached, and its arena.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use once_cell::sync::OnceCell;

use super::routers;
use crate::arena::{Arena, Model};
use crate::gguf::{Gguf, experts, tensor};
use crate::os;
use crate::plugin::compute::{CachedWeights, Experts, checked_kernel};
use crate::plugin::ggml::{Host, Tensor};
use crate::plugin::log;
use crate::plugin::settings::Settings;
use crate::sizing::ArenaLimits;
use crate::source::{Scratch, Storage};

/// By the address of the host's tensor. They may be only some of the model's, if others are on a device.
pub(super) type Claims = BTreeMap<usize, tensor::Tensor>;

pub(crate) struct CachedModel {
    pub name: String,
    /// The host then reads dense weights, or rows of a table, from the file as it computes.
    pub(super) is_mapped_by_host: bool,
    model: Arc<Model>,
    settings: Settings,
    weights: BTreeMap<usize, CachedWeights>,
    /// It starts with the first graph, as only then has the host taken its own memory.
    arena: OnceCell<Arena>,
    /// What the host needs without any saved conversation.
    host_bytes_at_start: OnceCell<u64>,
}

fn host_bytes(arena: &Arena) -> Option<u64> {
    Some(os::anonymous_memory()?.saturating_sub(arena.ram().allocated_bytes()))
}

impl CachedModel {
    pub(super) fn open(
        host: &'static Host,
        gguf: &Gguf,
        files: Vec<Box<dyn Storage>>,
        claims: &Claims,
        settings: Settings,
    ) -> Result<Self> {
        let layers = experts::layers(&gguf.header, &claims.values().cloned().collect::<Vec<_>>())?;
        let model = Model::on(&layers, files, log::for_library())?;
        if let Some(budget) = settings.arena.budget_bytes {
            ArenaLimits::of(&model.layout).check(budget).context("--expert-cache-l2-mib")?;
        }
        let mut kernels = BTreeMap::new();
        let mut weights = BTreeMap::new();
        for (layer_number, layer) in (0..).zip(&layers) {
            for (part_number, part) in (0..).zip(&layer.parts) {
                let (address, stored) =
                    claims.iter().find(|(_, stored)| stored.as_part() == *part).expect("it is one's");
                let width = stored.dimension(0) as usize;
                let check = || checked_kernel(host, settings.kernels, stored.kind, width);
                let kernel = *kernels.entry((stored.kind, width)).or_insert_with(check);
                weights.insert(*address, CachedWeights { layer: layer_number, part: part_number, kernel });
                if part_number == 0 && experts::is_feed_forward(&stored.name) && settings.arena.prefetch {
                    routers::set(host, gguf, &model, layer_number, layer);
                }
            }
        }
        let name = gguf.paths[0].file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self {
            name,
            is_mapped_by_host: false,
            model,
            settings,
            weights,
            arena: OnceCell::new(),
            host_bytes_at_start: OnceCell::new(),
        })
    }

    /// The host does not say what its saved conversations take, so its growth since the start stands for that.
    pub(crate) fn arena_for_report(&self) -> Option<Arena> {
        let arena = self.arena.get()?;
        if let (Some(now), Some(&at_start)) = (host_bytes(arena), self.host_bytes_at_start.get()) {
            arena.note_saved(now.saturating_sub(at_start), 0);
        }
        Some(arena.clone())
    }

    pub(super) fn read(&self, file: usize, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let mut scratch = Scratch::default();
        bytes.copy_from_slice(self.model.source.read_range(file, offset, bytes.len(), &mut scratch)?);
        Ok(())
    }

    /// After the host has computed part of a graph.
    pub(crate) fn check_what_the_host_read(&self) -> Result<()> {
        if self.is_mapped_by_host {
            self.model.check()?;
        }
        Ok(())
    }

    fn start_arena(&self, compute_bytes: u64) -> Result<Arena> {
        let mut config = self.settings.config();
        config.host_memory.compute_bytes = compute_bytes;
        let arena = Arena::new(&self.model, &config)?;
        if let Some(bytes) = host_bytes(&arena) {
            self.host_bytes_at_start.get_or_init(|| bytes + compute_bytes);
        }
        if self.settings.has_memory_report {
            log::info(arena.memory_report().trim_end());
        }
        Ok(arena)
    }
}

impl Experts for CachedModel {
    fn find(&self, weights: &Tensor) -> Option<CachedWeights> {
        self.weights.get(&weights.address()).copied()
    }

    fn arena(&self, compute_bytes: u64) -> Result<Arena> {
        self.arena.get_or_try_init(|| self.start_arena(compute_bytes)).cloned()
    }
}

impl Drop for CachedModel {
    fn drop(&mut self) {
        if let Some(arena) = self.arena.get().filter(|_| self.settings.has_route_stats) {
            log::info(arena.stats().route_report().trim_end());
        }
    }
}
