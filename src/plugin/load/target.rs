//! The one model that a process caches at a time, so that one budget is all that the cache takes.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

use super::model::PluginModel;
use crate::engine::ggml::Tensor;
use crate::engine::kernel_choice::Chooser;
use crate::engine::load::{CachedModel, Claims, OpenModel, Stated};
use crate::engine::settings::Settings;
use crate::gguf::has_unknown_type;
use crate::gguf::header::MAGIC;
use crate::os;
use crate::plugin::ggml::Host;
use crate::plugin::{log, monitor};
use crate::source::{Scratch, Storage};

struct Target {
    found: OpenModel,
    /// These go to `cached` once that is made.
    files: Vec<Box<dyn Storage>>,
    is_mapped: bool,
    /// The addresses of our buffers that hold its experts.
    buffers: Vec<usize>,
    claims: Claims,
    /// There is none until the host has loaded it, and makes a context.
    cached: Option<Arc<PluginModel>>,
}

impl Target {
    fn new(found: OpenModel) -> Result<Self> {
        let is_mapped = os::mapped_files().iter().any(|path| found.gguf.paths.contains(path));
        let files = found.open_files(&log::for_library())?;
        Ok(Self { found, files, is_mapped, buffers: Vec::new(), claims: Claims::new(), cached: None })
    }
}

static TARGET: Mutex<Option<Target>> = Mutex::new(None);

pub(crate) fn is_free() -> bool {
    TARGET.lock().is_none()
}

pub(crate) fn is_mapped() -> bool {
    TARGET.lock().as_ref().is_some_and(|target| target.is_mapped)
}

pub(crate) fn cached_model() -> Option<Arc<PluginModel>> {
    TARGET.lock().as_ref()?.cached.clone()
}

fn open_model_with(loaded: &Tensor) -> Result<OpenModel> {
    let open = os::open_files_starting_with(MAGIC);
    if let Some(types) = &Host::get().types {
        for file in open.iter().filter(|file| has_unknown_type(&file.path)) {
            types.learn_types_in(&file.path);
        }
    }
    OpenModel::among(&open, loaded)
}

/// The loader has just given this tensor of experts a place in one of our buffers.
pub(crate) fn claim(loaded: &Tensor) -> Result<()> {
    let mut target = TARGET.lock();
    let buffer = loaded.buffer.addr();
    if !target.as_ref().is_some_and(|target| target.buffers.contains(&buffer)) {
        let found = open_model_with(loaded)?;
        let is_another = |target: &Target| target.cached.is_some() || target.found.gguf.paths != found.gguf.paths;
        ensure!(!target.as_ref().is_some_and(is_another), "two models are being loaded at once");
        if target.is_none() {
            *target = Some(Target::new(found)?);
        }
        target.as_mut().expect("it has just been made").buffers.push(buffer);
    }
    let target = target.as_mut().expect("it has the buffer");
    target.claims.insert(loaded.address(), target.found.find(loaded)?);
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
    let gguf = &target.found.gguf;
    let (count, path) = (target.claims.len(), gguf.paths[0].display());
    log::info(&format!("{}, as a plug-in, has {count} tensors of experts from {path}", crate::BUILD_ID));
    let files = std::mem::take(&mut target.files);
    ensure!(!files.is_empty(), "{path} could not be cached: free it, and load it again");
    let chooser = Chooser { ggml: &host.ggml, settings: &settings, log: &log::for_library() };
    let cached = CachedModel::open(&chooser, &target.found, files, &target.claims, &Stated::default())?;
    let name = gguf.paths[0].file_name().unwrap_or_default().to_string_lossy().into_owned();
    target.cached = Some(Arc::new(PluginModel::new(cached, name, target.is_mapped)?));
    if let Some(address) = settings.listen {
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
