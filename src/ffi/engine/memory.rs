//! Starting the target's arena, and making room for what the host is about to fill.

use std::ffi::c_char;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::outcome::{status, value};
use crate::Arena;
use crate::engine::policy::host_memory::{DeviceUse, HostUse, Untouched};
use crate::ffi::arena::ARENAS;
use crate::ffi::handles::Handle;
use crate::ffi::pointers::{In, Out};
use crate::patched::process;
use crate::patched::target::{self, Target};

fn the_target() -> Result<Arc<Target>> {
    target::current().context("no model is cached")
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_note_host(host: &HostUse) {
    value(|| the_target().map(|target| target.note_host(host)))
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_start(arena: Out<Handle<Arena>>) -> i32 {
    status(|| {
        arena.check("arena")?.set(ARENAS.insert(the_target()?.arena()?.clone()));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_report_start() {
    value(|| the_target().map(|target| target.report_start()))
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_device_reserve(name: In<c_char>, device: &DeviceUse) -> u64 {
    value(|| {
        process::log().info(&device.describe(name.text("name")?));
        Ok(device.reserve())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_untouched_bytes(tokens: u32) -> u64 {
    value(|| Ok(target::current().map_or(0, |target| target.untouched.lock().for_batch(tokens))))
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_make_room_for_encoder() {
    value(|| the_target().map(|target| target.make_room_for(Untouched::take_for_encoder)))
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_make_room_to_wake() -> i32 {
    status(target::make_room_to_wake)
}
