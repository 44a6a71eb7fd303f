//! The model whose experts are cached, and its arena.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use once_cell::sync::OnceCell;

use super::files::OpenModel;
use super::routers::RouterReader;
use crate::arena::{Arena, Config, Model};
use crate::engine::experts::CachedWeights;
use crate::engine::kernel_choice::{Chooser, ProductKind, Weights};
use crate::engine::policy::host_memory::OVERRIDE_ADVICE;
use crate::engine::settings::Settings;
use crate::error::{Code, Error, Result};
use crate::gguf::{experts, tensor};
use crate::source::Storage;
use crate::{os, places};

/// By the address of the host's tensor. They may be only some of the model's, if others are on a device.
pub(crate) type Claims = BTreeMap<usize, tensor::Tensor>;

/// What a host may know better than the file's header, through an override or its code for the architecture.
#[derive(Default)]
pub(crate) struct Stated<'a> {
    pub top_k_by_block: &'a [u32],
    pub gating: Option<u64>,
}

pub(crate) struct CachedModel {
    pub model: Arc<Model>,
    pub settings: Settings,
    /// By the address of the host's tensor.
    pub weights: BTreeMap<usize, CachedWeights>,
    paths: Vec<PathBuf>,
    /// It starts only once the host has taken its own memory.
    arena: OnceCell<Arena>,
}

/// For a report that the user has asked for, which is shown however little the host logs.
pub(crate) fn print_report(text: &str) {
    let lines: String = text.lines().map(|line| format!("expert cache: {line}\n")).collect();
    let _ = std::io::stderr().write_all(lines.as_bytes());
}

impl CachedModel {
    /// It takes no memory for experts yet.
    pub(crate) fn open(
        chooser: &Chooser,
        found: &OpenModel,
        files: Vec<Box<dyn Storage>>,
        claims: &Claims,
        stated: &Stated,
    ) -> anyhow::Result<Self> {
        let Chooser { ggml, settings, log } = *chooser;
        if !settings.allows_holes {
            found.refuse_holes()?;
        }
        let header = &found.gguf.header;
        let tensors: Vec<_> = claims.values().cloned().collect();
        let layers = match stated.top_k_by_block {
            [] => experts::layers(header, &tensors)?,
            top_k_by_block => experts::layers_routed_as(top_k_by_block, &tensors)?,
        };
        let model = Model::on(&layers, files, log.clone())?;
        let gating = stated.gating.or(header.model_number("expert_gating_func"));
        let routers = RouterReader { ggml, gguf: &found.gguf, model: &model, gating };
        let mut weights = BTreeMap::new();
        for (layer_number, layer) in (0..).zip(&layers) {
            for (part_number, part) in (0..).zip(&layer.parts) {
                let is_this_part = |(_, stored): &(&usize, &tensor::Tensor)| stored.as_part() == *part;
                let (address, stored) = claims.iter().find(is_this_part).expect("the layers were made of the claims");
                let width = stored.dimension(0) as usize;
                let methods = chooser.methods_for(ProductKind { weights: Weights::Experts, kind: stored.kind, width });
                weights.insert(*address, CachedWeights { layer: layer_number, part: part_number, methods });
                if part_number == 0 && experts::is_feed_forward(&stored.name) && settings.prefetches() {
                    routers.set(layer_number, layer.block);
                }
            }
        }
        Ok(Self { model, settings: settings.clone(), weights, paths: found.gguf.paths.clone(), arena: OnceCell::new() })
    }

    pub(crate) fn started_arena(&self) -> Option<&Arena> {
        self.arena.get()
    }

    /// Starts it if need be, with what `add_host` says of the host's own needs. After a failure it can be tried again.
    pub(crate) fn arena(&self, add_host: impl FnOnce(&mut Config)) -> Result<&Arena> {
        self.arena.get_or_try_init(|| {
            let mut config = self.settings.arena_config(&self.model.log);
            config.mapped_bytes = os::mapped_data_bytes(&self.paths);
            add_host(&mut config);
            let ssds = self.settings.ssds();
            for ssd in &ssds {
                places::note(&ssd.directory);
            }
            let started = Arena::with_ssds(&self.model, &config, &ssds);
            started.map_err(|error| with_flags_named(error, config.budget_bytes.is_some()))
        })
    }
}

fn with_flags_named(error: Error, has_budget: bool) -> Error {
    let flag = if has_budget { "--expert-cache-l2-mib: " } else { "" };
    match error.code() {
        Code::OutOfMemory => Error::new(error.code(), format!("{flag}{error}; {OVERRIDE_ADVICE}")),
        Code::BudgetTooSmall => Error::new(error.code(), format!("{flag}{error}")),
        _ => error,
    }
}

impl Drop for CachedModel {
    fn drop(&mut self) {
        if let Some(arena) = self.arena.get().filter(|_| self.settings.has_route_stats) {
            print_report(&arena.stats().route_report());
        }
    }
}
