//! The one model that a process caches at a time, so that one budget is all that the cache takes.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;

use super::files::{self, HostModel};
use super::model::{CachedModel, Claims};
use crate::gguf::IF_REALLY_ZERO;
use crate::os;
use crate::plugin::ggml::{Host, Tensor};
use crate::plugin::settings::Settings;
use crate::plugin::{log, monitor};
use crate::source::{Scratch, Storage};

struct Target {
    found: HostModel,
    /// These go to `cached` once that is made.
    files: Vec<Box<dyn Storage>>,
    is_mapped: bool,
    /// The addresses of our buffers that hold its experts.
    buffers: Vec<usize>,
    claims: Claims,
    /// There is none until the host has loaded it, and makes a context.
    cached: Option<Arc<CachedModel>>,
}

impl Target {
    fn new(found: HostModel) -> Result<Self> {
        let is_mapped = os::mapped_files().iter().any(|path| found.gguf.paths.contains(path));
        if is_mapped {
            log::warn("the host has mapped the model, so it may read every expert as it loads: turn its mmap off");
        }
        let files = found.open_files()?;
        Ok(Self { found, files, is_mapped, buffers: Vec::new(), claims: Claims::new(), cached: None })
    }
}

static TARGET: Mutex<Option<Target>> = Mutex::new(None);

pub(crate) fn is_free() -> bool {
    TARGET.lock().is_none()
}

pub(crate) fn cached_model() -> Option<Arc<CachedModel>> {
    TARGET.lock().as_ref()?.cached.clone()
}

/// The loader has just given this tensor of experts a place in one of our buffers.
pub(crate) fn claim(loaded: &Tensor) -> Result<()> {
    let mut target = TARGET.lock();
    let buffer = loaded.buffer.addr();
    if !target.as_ref().is_some_and(|target| target.buffers.contains(&buffer)) {
        let found = HostModel::with(loaded)?;
        let is_another = |target: &Target| target.cached.is_some() || target.found.gguf.paths != found.gguf.paths;
        ensure!(!target.as_ref().is_some_and(is_another), "two models are being loaded at once");
        if target.is_none() {
            *target = Some(Target::new(found)?);
        }
        target.as_mut().expect("it has just been made").buffers.push(buffer);
    }
    let target = target.as_mut().expect("it has the buffer");
    let stored = files::stored_as(&target.found.gguf, loaded);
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
    let gguf = &target.found.gguf;
    if let Some(complaint) = target.found.hole.as_ref().filter(|_| !settings.allows_holes) {
        bail!("{complaint}{IF_REALLY_ZERO} --expert-cache-allow-holes");
    }
    let (count, path) = (target.claims.len(), gguf.paths[0].display());
    log::info(&format!("{}, as a plug-in, has {count} tensors of experts from {path}", crate::BUILD_ID));
    let files = std::mem::take(&mut target.files);
    ensure!(!files.is_empty(), "{path} could not be cached: free it, and load it again");
    let mut cached = CachedModel::open(host, gguf, files, &target.claims, settings)?;
    cached.is_mapped_by_host = target.is_mapped;
    target.cached = Some(Arc::new(cached));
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
    let offset = stored.offset + offset as u64;
    match &target.cached {
        Some(cached) => cached.read(stored.file, offset, bytes),
        None => {
            let file = target.files.get(stored.file).context("the model could not be cached")?;
            bytes.copy_from_slice(Scratch::default().read(&**file, offset, bytes.len())?);
            Ok(())
        }
    }
}

/// One of our buffers is being freed.
pub(crate) fn release(buffer: usize) {
    let ended = TARGET.lock().take_if(|target| target.buffers.contains(&buffer));
    // Its arena may take seconds to write to an SSD, so this comes after the lock.
    drop(ended);
}
