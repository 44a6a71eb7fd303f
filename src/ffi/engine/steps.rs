//! Streams, and the steps that use them.

use std::ffi::c_char;

use anyhow::Context;

use super::outcome::{status, value};
use crate::engine::experts::Stream;
use crate::engine::ggml::{Object, Tensor};
use crate::ffi::arena::ARENAS;
use crate::ffi::device::{TIERS, TierHandle};
use crate::ffi::handles::{Handle, Table, exclusively};
use crate::ffi::pointers::{In, Out};
use crate::ffi::session::{SESSIONS, SessionHandle};
use crate::patched::marks::Mark;
use crate::patched::{draft_time, drafts, stand_ins, step};
use crate::tier::device::{Batch, DeviceTier};
use crate::{Arena, Code, Error, Session};

pub(super) static STREAMS: Table<Stream> = Table::new("stream");

#[unsafe(no_mangle)]
extern "C" fn expert_engine_stream_new(
    arena: Handle<Arena>,
    stream: Out<Handle<Stream>>,
    session: Out<SessionHandle>,
) -> i32 {
    status(|| {
        let made = ARENAS.get_optional(arena)?.map(|arena| Stream::new(&arena)).unwrap_or_default();
        if let Some(its_session) = made.session() {
            session.check("session")?.set(SESSIONS.insert(its_session.clone()));
        }
        stream.check("stream")?.set(STREAMS.insert(made));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_stream_free(stream: Handle<Stream>) {
    value(|| Ok(STREAMS.remove(stream)?))
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_stream_fail(stream: Handle<Stream>, cause: In<c_char>) {
    status(|| {
        STREAMS.get(stream)?.fail(Error::new(Code::Device, cause.bytes("cause")?.to_string_lossy()));
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_stream_has_failed(stream: Handle<Stream>) -> bool {
    STREAMS.get(stream).map_or(true, |stream| stream.has_failed())
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_stream_route(
    stream: Handle<Stream>,
    tier: TierHandle,
    weights: &Tensor,
    ids: &Tensor,
    is_decode: bool,
    slots: Out<i32>,
) -> bool {
    value(|| {
        let cached = Mark::experts_on(weights).context("the weights are not cached")?;
        let layer = cached.layer;
        let tier = TIERS.get_optional(tier)?;
        let tell = |session: &mut Session, ids: &[i32], top_k| {
            let Some(tier) = &tier else { return session.route(layer, ids, top_k) };
            let mut slots = slots.check("slots")?;
            let slots = slots.slice(weights.shape[2]);
            slots.fill(-1);
            let lend = if is_decode { DeviceTier::lend_and_admit } else { DeviceTier::lend };
            lend(&mut *exclusively(tier)?, session, Batch { layer, ids, top_k }, slots)
        };
        // SAFETY: the host has copied the ids into RAM.
        Ok(unsafe { STREAMS.get(stream)?.route((layer, 1 << cached.part), ids, tier.is_some(), tell) })
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_mark(graph: Object) -> i32 {
    // SAFETY: the host has just built it.
    status(|| unsafe { stand_ins::mark(graph) })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_begin_step(stream: Handle<Stream>, tokens: u32) {
    value(|| Ok(STREAMS.get_optional(stream).map(|stream| step::begin(stream, tokens))?))
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_step_checks_draft() {
    status(|| {
        step::check_draft();
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_check_step() -> i32 {
    status(step::check)
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_end_step(tokens: u32, sequences: *const *const i32, positions: *const i32) -> i32 {
    // SAFETY: each token has a position, and a list of at least one sequence.
    status(|| Ok(step::end(tokens as usize, |token| unsafe { (**sequences.add(token), *positions.add(token)) })?))
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_begin_drafts() {
    drafts::begin();
    draft_time::begin();
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_reject_drafts(sequence: i32, first_position: i32) {
    drafts::reject(sequence, first_position);
    draft_time::reject(sequence, first_position);
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_settle_drafts() {
    draft_time::end();
    value(|| Ok(drafts::settle()?))
}
