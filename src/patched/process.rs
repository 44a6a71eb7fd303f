//! What lasts as long as the host's process, through any number of loads and sleeps.

use std::ffi::{CString, c_char, c_void};
use std::ptr::NonNull;
use std::sync::{LazyLock, OnceLock};

use anyhow::{Context, Result, ensure};
use once_cell::sync::OnceCell;
use parking_lot::{Mutex, RwLock};
use sha2::{Digest, Sha256};

use crate::arena;
use crate::engine::ggml::Ggml;
use crate::engine::kernel_choice::Chooser;
use crate::engine::policy::fast_promise::FastPromise;
use crate::engine::settings::{KernelChoice, Settings};
use crate::telemetry::Log;

pub(crate) type FindFn = unsafe extern "C" fn(name: *const c_char) -> *mut c_void;

pub(crate) static SETTINGS: LazyLock<RwLock<Settings>> = LazyLock::new(|| RwLock::new(Settings::new()));
static HOST: OnceLock<(Log, FindFn)> = OnceLock::new();
static SWITCHED_KERNEL: Mutex<Option<KernelChoice>> = Mutex::new(None);
static FAST_PROMISE: Mutex<FastPromise> = Mutex::new(FastPromise::UNBROKEN);

/// The header is no stable interface, so the host must have been built with the very one that we were.
pub(crate) fn connect(header_digest: &str, log: Log, find: FindFn) -> Result<()> {
    let ours = hex::encode(Sha256::digest(include_bytes!("../host/engine.h")));
    ensure!(
        header_digest == ours,
        "this program was not built for {}: run `expert-arena setup` again",
        crate::BUILD_ID
    );
    HOST.get_or_init(|| (log, find));
    Ok(())
}

pub(crate) fn log() -> Log {
    HOST.get().map(|(log, _)| log.clone()).unwrap_or_default()
}

/// One of ggml's functions, by name.
pub(super) fn find(name: &str) -> Option<NonNull<c_void>> {
    let (_, find) = HOST.get()?;
    let name = CString::new(name).ok()?;
    // SAFETY: the host's function takes a name.
    NonNull::new(unsafe { find(name.as_ptr()) })
}

/// Call it once the host has loaded its back ends.
pub(crate) fn ggml() -> Result<&'static Ggml> {
    static GGML: OnceCell<Ggml> = OnceCell::new();
    GGML.get_or_try_init(|| {
        let cpu_registry = find("cpu_registry").context("no CPU back end is loaded")?;
        // SAFETY: it is the pinned ggml, and that is its CPU's entry.
        unsafe { Ggml::find(&find, cpu_registry.as_ptr()) }
    })
}

pub(crate) fn with_chooser<T>(work: impl FnOnce(&Chooser) -> Result<T>) -> Result<T> {
    work(&Chooser { ggml: ggml()?, settings: &SETTINGS.read_recursive(), log: &log() })
}

/// What the next step will use.
pub(crate) fn kernel() -> KernelChoice {
    SWITCHED_KERNEL.lock().unwrap_or_else(|| SETTINGS.read_recursive().kernel)
}

pub(crate) fn switch_kernel(choice: KernelChoice) {
    *SWITCHED_KERNEL.lock() = Some(choice);
}

pub(crate) fn note_that_fast_may_vary(reason: &str) {
    FAST_PROMISE.lock().note_varying(&SETTINGS.read_recursive(), reason, &log());
}

pub(crate) fn check_fasts_promise() -> Result<()> {
    FAST_PROMISE.lock().check(&SETTINGS.read_recursive())
}

/// Has elastic arenas, this process's and others', give way before memory is filled faster than they could.
pub(crate) fn make_room(bytes: u64) -> crate::Result<()> {
    if bytes == 0 || !SETTINGS.read_recursive().trusts_memory_gauge() {
        return Ok(());
    }
    arena::make_room(bytes)
}
