//! `expert_arena_model_*`

use std::ffi::c_void;
use std::path::PathBuf;
use std::sync::Arc;

use super::boundary::{c_string, guarded};
use super::handles::{Handle, Table};
use super::pointers::{In, Out};
use super::types::{CLayer, CModelSpec, CRouter, LogFn};
use crate::{Error, Layer, Log, MAX_FILES, MAX_LAYERS, MAX_PARTS, Model, Part, Result, RouterWeights, Selection};

const ALLOW_HOLES: u64 = 1;
const MAX_ROUTER_FLOATS: usize = 1 << 30;

pub(super) static MODELS: Table<Model> = Table::new("model");

fn layer_from(layer: &CLayer) -> Result<Layer> {
    let parts = layer.parts.read_all(layer.part_count, MAX_PARTS, "parts")?;
    let parts =
        parts.iter().map(|part| Part { file: part.file, offset: part.offset, stride: part.stride, bytes: part.bytes });
    Ok(Layer { block: layer.block, experts: layer.experts, top_k: layer.top_k, parts: parts.collect() })
}

pub(super) fn log_from(callback: LogFn, user: *mut c_void) -> Log {
    let Some(callback) = callback else { return Log::default() };
    let user = user.expose_provenance();
    Log::new(move |level, message| {
        // SAFETY: the header requires a callback that works from any thread for as long as its handle lives.
        unsafe { callback(std::ptr::with_exposed_provenance_mut(user), level as u32, c_string(message).as_ptr()) }
    })
}

fn open(paths: &[PathBuf], layers: &[Layer], flags: u64, log: Log) -> Result<Arc<Model>> {
    match flags {
        0 => Model::open(paths, layers, log),
        ALLOW_HOLES => Model::open_allowing_holes(paths, layers, log),
        _ => Err(Error::invalid(format!("unknown flags in {flags:#x}"))),
    }
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_model_open(spec: In<CModelSpec>, model: Out<Handle<Model>>) -> i32 {
    guarded(|| {
        let spec = spec.read("spec")?;
        let model = model.check("model")?;
        let paths = spec.paths.slice(spec.path_count, MAX_FILES, "paths")?.iter().map(|path| path.path("paths"));
        let paths = paths.collect::<Result<Vec<_>>>()?;
        let layers = spec.layers.read_all(spec.layer_count, MAX_LAYERS, "layers")?;
        let layers = layers.iter().map(layer_from).collect::<Result<Vec<_>>>()?;
        model.set(MODELS.insert(open(&paths, &layers, spec.flags, log_from(spec.log, spec.log_user))?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_model_free(model: Handle<Model>) -> i32 {
    guarded(|| MODELS.remove(model))
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_model_check(model: Handle<Model>) -> i32 {
    guarded(|| MODELS.get(model)?.check())
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_model_budgets(model: Handle<Model>, smallest: Out<u64>, full: Out<u64>) -> i32 {
    guarded(|| {
        let model = MODELS.get(model)?;
        let smallest = smallest.check("smallest")?;
        let full = full.check("full")?;
        smallest.set(model.smallest_budget());
        full.set(model.full_budget());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_model_set_router(model: Handle<Model>, layer: u32, router: In<CRouter>) -> i32 {
    guarded(|| {
        let model = MODELS.get(model)?;
        let router = router.read("router")?;
        let experts = model.layout.layer(layer)?.experts as usize;
        let selection =
            [Selection::Logit, Selection::Sigmoid, Selection::SqrtSoftplus].get(router.selection as usize).copied();
        let weights = RouterWeights {
            weights: router.weights.slice(router.width.saturating_mul(experts), MAX_ROUTER_FLOATS, "weights")?,
            bias: router.bias.optional_slice(experts, MAX_ROUTER_FLOATS, "bias")?,
            selection: selection.ok_or_else(|| Error::invalid(format!("unknown selection {}", router.selection)))?,
            selection_bias: router.selection_bias.optional_slice(experts, MAX_ROUTER_FLOATS, "selection_bias")?,
            input_gains: router.input_gains.optional_slice(router.width, MAX_ROUTER_FLOATS, "input_gains")?,
        };
        model.set_router(layer, &weights)
    })
}
