//! The one model that a process caches at a time, so that one budget is all that the cache takes.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

use super::files;
use super::model::{CachedModel, Claims};
use crate::gguf::Gguf;
use crate::os;
use crate::plugin::ggml::{Host, Tensor};
use crate::plugin::settings::Settings;
use crate::plugin::{log, monitor};

struct Target {
    gguf: Gguf,
    /// The addresses of our buffers that hold its experts.
    buffers: Vec<usize>,
    claims: Claims,
    /// There is none until the host has loaded it, and makes a context.
    cached: Option<Arc<CachedModel>>,
}

static TARGET: Mutex<Option<Target>> = Mutex::new(None);

pub(crate) fn is_free() -> bool {
    TARGET.lock().is_none()
}

pub(crate) fn cached_model() -> Option<Arc<CachedModel>> {
    TARGET.lock().as_ref()?.cached.clone()
}

fn warn_if_mapped(gguf: &Gguf) {
    if os::mapped_files().iter().any(|path| gguf.paths.contains(path)) {
        log::warn("the host has mapped the model, so it may read every expert as it loads: turn its mmap off");
    }
}

/// The loader has just given this tensor of experts a place in one of our buffers.
pub(crate) fn claim(loaded: &Tensor) -> Result<()> {
    let mut target = TARGET.lock();
    let buffer = loaded.buffer.addr();
    if !target.as_ref().is_some_and(|target| target.buffers.contains(&buffer)) {
        let gguf = files::model_with(loaded)?;
        let is_another = |target: &Target| target.cached.is_some() || target.gguf.paths != gguf.paths;
        ensure!(!target.as_ref().is_some_and(is_another), "two models are being loaded at once");
        warn_if_mapped(&gguf);
        target
            .get_or_insert(Target { gguf, buffers: Vec::new(), claims: Claims::new(), cached: None })
            .buffers
            .push(buffer);
    }
    let target = target.as_mut().expect("it has the buffer");
    let stored = files::stored_as(&target.gguf, loaded);
    let stored = stored.with_context(|| format!("{} is not as the model's file has it", loaded.name()))?;
    target.claims.insert(loaded.address(), stored.clone());
    Ok(())
}

/// If a model is being loaded, `visit` is given the address and the name of each tensor that has been claimed.
pub(crate) fn for_each_loading_tensor(visit: impl Fn(usize, &str)) {
    let target = TARGET.lock();
    let Some(target) = target.as_ref().filter(|target| target.cached.is_none()) else { return };
    for (address, stored) in &target.claims {
        visit(*address, &stored.name);
    }
}

pub(crate) fn finish_loading(host: &'static Host, settings: impl FnOnce() -> Result<Settings>) -> Result<()> {
    let mut target = TARGET.lock();
    let Some(target) = target.as_mut().filter(|target| target.cached.is_none()) else { return Ok(()) };
    let settings = settings()?;
    let listen = settings.listen;
    let (count, path) = (target.claims.len(), target.gguf.paths[0].display());
    log::info(&format!("{}, as a plug-in, has {count} tensors of experts from {path}", crate::BUILD_ID));
    target.cached = Some(Arc::new(CachedModel::open(host, &target.gguf, &target.claims, settings)?));
    if let Some(address) = listen {
        monitor::start(address, || cached_model().map(|model| (model.name.clone(), model.arena_for_report())));
    }
    Ok(())
}

/// For a host that copies experts out, as one that saves a model does.
pub(crate) fn read_from_file(loaded: &Tensor, offset: usize, bytes: &mut [u8]) -> Result<()> {
    let target = TARGET.lock();
    let target = target.as_ref().context("no model is cached")?;
    let stored = target.claims.get(&loaded.address()).context("a view of experts cannot be read")?;
    Ok(files::read(&target.gguf, stored, offset as u64, bytes)?)
}

/// One of our buffers is being freed.
pub(crate) fn release(buffer: usize) {
    let ended = TARGET.lock().take_if(|target| target.buffers.contains(&buffer));
    // Its arena may take seconds to write to an SSD, so this comes after the lock.
    drop(ended);
}
