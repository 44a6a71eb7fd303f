//! Starting the target's arena, and making room for what the host is about to fill.

use std::ffi::c_char;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::outcome::{status, value};
use crate::arena::{Arena, Need};
use crate::engine::policy::host_memory::{DeviceUse, HostUse, Untouched};
use crate::ffi::arena::ARENAS;
use crate::ffi::handles::Handle;
use crate::ffi::pointers::{In, Out};
use crate::ffi::types::given;
use crate::patched::target::{self, Target};
use crate::patched::{process, rpc};
use crate::sizing::saved_state::{SavedState, StateKind};

#[derive(Clone, Copy)]
#[repr(C)]
struct HeldState {
    conversation: u32,
    is_checkpoint: bool,
    is_dropped: bool,
    bytes: u64,
    tokens: u64,
}

impl HeldState {
    fn saved(&self) -> SavedState {
        let kind = if self.is_checkpoint { StateKind::Checkpoint } else { StateKind::Conversation };
        SavedState { kind, conversation: self.conversation, bytes: self.bytes, tokens: self.tokens }
    }
}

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
extern "C" fn expert_engine_prepare_to_wake() -> i32 {
    status(|| {
        rpc::check_all_answer()?;
        target::make_room_to_wake()
    })
}

/// Before `bytes` are filled with the state of `tokens` tokens, or with 0 tokens for what the host cannot do without.
#[unsafe(no_mangle)]
extern "C" fn expert_engine_make_way(bytes: u64, tokens: u64, held: Out<HeldState>, count: usize) -> bool {
    let is_blocked = value(|| {
        let Some(arena) = target::running_arena() else { return Ok(false) };
        let mut held = held.check("held").ok();
        let held = held.as_mut().map(|held| held.slice(count)).unwrap_or_default();
        let states: Vec<SavedState> = held.iter().map(HeldState::saved).collect();
        let way = arena.make_way(Need { bytes, tokens: given(tokens) }, &states);
        for index in way.drops {
            held[index].is_dropped = true;
        }
        Ok(!way.is_clear)
    });
    !is_blocked
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_note_saved(prompt_cache_bytes: u64, checkpoint_bytes: u64) {
    value(|| Ok(target::running_arena().map(|arena| arena.note_saved(prompt_cache_bytes, checkpoint_bytes))));
}
