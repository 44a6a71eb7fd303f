//! Gatherers, which upload a prompt's experts.

use std::sync::Mutex;

use super::outcome::{status, value};
use crate::ffi::arena::ARENAS;
use crate::ffi::handles::{Handle, Table, exclusively};
use crate::ffi::host_device::device_from;
use crate::ffi::pointers::{In, Out};
use crate::ffi::session::{SESSIONS, SessionHandle};
use crate::ffi::types::CDevice;
use crate::tier::device::{self, Gatherer};
use crate::{Arena, MAX_PART_BYTES, MAX_PARTS};

type GathererHandle = Handle<Mutex<Gatherer>>;

static GATHERERS: Table<Mutex<Gatherer>> = Table::new("gatherer");

#[repr(C)]
struct Target {
    part: u32,
    bank: u32,
    has_expert: *mut bool,
    experts: usize,
}

impl Target {
    fn target(&self) -> device::Target<'_> {
        // SAFETY: the host has a flag for each expert, in an array that is this target's alone.
        let has_expert = unsafe { std::slice::from_raw_parts_mut(self.has_expert, self.experts) };
        device::Target { part: self.part, bank: self.bank, has_expert }
    }
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_gatherer_new(
    arena: Handle<Arena>,
    device: In<CDevice>,
    pins_l2: bool,
    gatherer: Out<GathererHandle>,
) -> i32 {
    status(|| {
        let made = Gatherer::new(&*ARENAS.get(arena)?, device_from(device.read("device")?, 0)?, pins_l2)?;
        gatherer.check("gatherer")?.set(GATHERERS.insert(Mutex::new(made)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_gatherer_free(gatherer: GathererHandle) {
    value(|| Ok(GATHERERS.remove(gatherer)?))
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_gatherer_trial(gatherer: GathererHandle, bytes: In<u8>, count: usize) -> i32 {
    status(|| {
        let bytes = bytes.slice(count, MAX_PART_BYTES as usize, "bytes")?;
        Ok(exclusively(&*GATHERERS.get(gatherer)?)?.upload_trial(0, bytes)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_gather_routed(gatherer: GathererHandle, session: SessionHandle, target: &Target) -> i32 {
    status(|| {
        let session = SESSIONS.get(session)?;
        let mut session = exclusively(&session)?;
        Ok(exclusively(&*GATHERERS.get(gatherer)?)?.upload_routed(&mut *session, target.target())?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_gather_ahead(
    gatherer: GathererHandle,
    layer: u32,
    targets: In<Target>,
    count: usize,
    turns_left: u32,
) -> i32 {
    status(|| {
        let mut targets: Vec<_> = targets.slice(count, MAX_PARTS, "targets")?.iter().map(Target::target).collect();
        Ok(exclusively(&*GATHERERS.get(gatherer)?)?.upload_ahead(layer as usize, &mut targets, turns_left)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_gatherer_end_step(gatherer: GathererHandle) -> i32 {
    status(|| Ok(exclusively(&*GATHERERS.get(gatherer)?)?.end_step()?))
}
