//! The target: the one model in a process that has the cache. The flags, the budget and the HTTP routes name no model,
//! so there cannot be two.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Result, anyhow, bail, ensure};
use parking_lot::Mutex;

use super::marks::Mark;
use super::process;
use crate::MIB;
use crate::arena::{Arena, Model};
use crate::engine::ggml::{Tensor, function};
use crate::engine::kernel_choice::modes_for;
use crate::engine::load::{CachedModel, Claims, OpenModel, Stated, print_report};
use crate::engine::policy::host_memory::{HostUse, OVERRIDE_ADVICE, Untouched};
use crate::engine::products::Method;
use crate::engine::settings::KernelChoice;
use crate::ggml_type::GgmlType;
use crate::kernels;

static TARGET: Mutex<Option<Arc<Target>>> = Mutex::new(None);
/// It outlives the model, since it is asked for while the server sleeps.
static BYTES_TO_WAKE: AtomicU64 = AtomicU64::new(0);

/// What the host's loader knows.
pub(crate) struct Loaded<'a> {
    pub found: &'a OpenModel,
    pub claims: &'a Claims,
    pub stated: Stated<'a>,
    pub table_bytes: u64,
    pub checks_tensors: bool,
}

pub(crate) struct Target {
    cached: CachedModel,
    /// By the keys of the claims. The host's tensors point at these.
    marks: BTreeMap<usize, Mark>,
    /// Of lookup tables that the host has mapped, and reads by row.
    table_bytes: u64,
    host: Mutex<HostUse>,
    pub untouched: Mutex<Untouched>,
}

pub(crate) fn current() -> Option<Arc<Target>> {
    TARGET.lock().clone()
}

pub(crate) fn running_arena() -> Option<Arena> {
    current()?.cached.started_arena().cloned()
}

/// For `--check-tensors`. It reads every expert.
fn validate(cached: &CachedModel, claims: &Claims) -> Result<()> {
    type IsValid = unsafe extern "C" fn(u32, *const u8, usize) -> bool;
    // SAFETY: that is its signature.
    let is_valid = unsafe { function::<IsValid>(&process::find, "ggml_validate_row_data") }.expect("the host has it");
    let kind_of = |layer, part| {
        let (address, _) = cached.weights.iter().find(|(_, each)| (each.layer, each.part) == (layer, part))?;
        Some(claims[address].kind.number())
    };
    let check = |layer, part, bytes: &[u8]| {
        // SAFETY: it only reads the bytes.
        kind_of(layer, part).is_some_and(|kind| unsafe { is_valid(kind, bytes.as_ptr(), bytes.len()) })
    };
    Ok(cached.model.validate(check)?)
}

pub(crate) fn open(loaded: &Loaded) -> Result<Arc<Target>> {
    ensure!(current().is_none(), "a model is open already");
    let Loaded { found, claims, ref stated, table_bytes, checks_tensors } = *loaded;
    let files = found.open_files(&process::log())?;
    let cached = process::with_chooser(|chooser| CachedModel::open(chooser, found, files, claims, stated))?;
    if checks_tensors {
        validate(&cached, claims)?;
    }
    let marks = cached.weights.iter().map(|(key, weights)| (*key, Mark::Experts(*weights))).collect();
    let target = Arc::new(Target { cached, marks, table_bytes, host: Mutex::default(), untouched: Mutex::default() });
    *TARGET.lock() = Some(target.clone());
    Ok(target)
}

pub(crate) fn close() {
    let ended = TARGET.lock().take();
    // Its arena may take seconds to write to an SSD, so this comes after the lock.
    drop(ended);
}

pub(crate) fn make_room_to_wake() -> Result<()> {
    let refusal = |error| anyhow!("the model cannot wake, even with the smallest arena: {error}; {OVERRIDE_ADVICE}");
    process::make_room(BYTES_TO_WAKE.load(Relaxed)).map_err(refusal)
}

pub(crate) fn check_switch_to(choice: KernelChoice) -> Result<()> {
    if process::SETTINGS.read_recursive().is_fast() != (choice == KernelChoice::Fast) {
        bail!("fast has other bits than the rest, which cached prompts would mix, so it is chosen only at start");
    }
    if !matches!(choice, KernelChoice::Hoisted | KernelChoice::Vnni) {
        return Ok(());
    }
    // Every kernel covers Q8_0, so this asks only about the CPU.
    kernels::find(modes_for(choice)[0], GgmlType::Q8_0.number(), GgmlType::Q8_0.block_values() as usize)?;
    let Some(target) = current() else { return Ok(()) };
    let mut methods = target.cached.weights.values().map(|weights| weights.methods.under(choice));
    ensure!(methods.any(|method| matches!(method, Method::Kernel(_))), "it covers none of this model's experts");
    Ok(())
}

impl Target {
    pub(crate) fn model(&self) -> &Model {
        &self.cached.model
    }

    /// Has the engine compute the products of the tensor that was claimed under this key.
    ///
    /// # Safety
    /// The tensor is not used once `close` has been called.
    pub(crate) unsafe fn mark(&self, key: usize, tensor: &mut Tensor) {
        // SAFETY: the marks stay where they are until then.
        unsafe { self.marks[&key].put_on(tensor) };
    }

    /// Before the arena is started.
    pub(crate) fn note_host(&self, host: &HostUse) {
        *self.host.lock() = *host;
        *self.untouched.lock() = host.untouched();
        BYTES_TO_WAKE.store(host.bytes_to_wake(self.table_bytes, self.cached.model.smallest_budget()), Relaxed);
        let log = &self.cached.model.log;
        log.info(&host.describe(self.table_bytes));
        if host.unified_l1_bytes != 0 && self.cached.settings.l2_size.of_ram().is_some() {
            log.info("L1 is in the machine's own RAM, so it counts against --expert-cache-l2-mib");
        }
    }

    pub(crate) fn arena(&self) -> crate::Result<&Arena> {
        self.cached.arena(|config| self.host.lock().add_to(config, self.table_bytes))
    }

    /// Once every tier has started.
    pub(crate) fn report_start(&self) {
        let Some(arena) = self.cached.started_arena() else { return };
        let asked = arena.config().host_memory;
        let room = arena.host_limits(0);
        if room.prompt_cache_bytes < asked.prompt_cache_bytes || room.checkpoints < asked.checkpoints {
            let mib = room.prompt_cache_bytes / MIB;
            let text = format!(
                "saved conversations come before experts, and there is memory for {mib} MiB in the prompt cache"
            );
            self.cached.model.log.info(&text);
        }
        if self.cached.settings.has_memory_report {
            print_report(&self.host.lock().describe(self.table_bytes));
            print_report(&arena.memory_report());
        }
    }

    /// If no room can be made, the host must try all the same.
    pub(crate) fn make_room_for(&self, take: impl FnOnce(&mut Untouched) -> u64) {
        let bytes = take(&mut self.untouched.lock());
        if self.cached.settings.elastic {
            let _ = process::make_room(bytes);
        }
    }

    /// Tables that are read by row have no checksums, so any write to the model's files counts against them.
    pub(super) fn check_tables(&self) -> crate::Result<()> {
        if self.table_bytes == 0 {
            return Ok(());
        }
        self.cached
            .model
            .check()
            .map_err(|error| crate::Error::new(error.code(), format!("stage lookup, cause: {error}")))
    }
}
