//! The calls that a host makes for every layer of every token.

use std::ffi::c_void;
use std::sync::Mutex;

use super::arena::ARENAS;
use super::boundary::guarded;
use super::handles::{Handle, Table, exclusively};
use super::pointers::{In, Out};
use crate::{Arena, Error, ExpertLease, MAX_BATCH_IDS, Result, Session};

const MAX_INPUT_FLOATS: usize = 1 << 36;

pub(super) type SessionHandle = Handle<Mutex<Session>>;

pub(super) static SESSIONS: Table<Mutex<Session>> = Table::new("session");

pub(super) fn with_session(handle: SessionHandle, call: impl FnOnce(&mut Session) -> Result<()>) -> i32 {
    guarded(|| {
        let session = SESSIONS.get(handle)?;
        call(&mut *exclusively(&session)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_session_new(arena: Handle<Arena>, session: Out<SessionHandle>) -> i32 {
    guarded(|| {
        let session = session.check("session")?;
        let arena = ARENAS.get(arena)?;
        session.set(SESSIONS.insert(Mutex::new(Session::new(&arena))));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_session_free(session: SessionHandle) -> i32 {
    guarded(|| SESSIONS.remove(session))
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_route(session: SessionHandle, layer: u32, ids: In<i32>, tokens: usize, top_k: u32) -> i32 {
    with_session(session, |session| {
        session.route(layer, ids.slice(tokens.saturating_mul(top_k as usize), MAX_BATCH_IDS, "ids")?, top_k)
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_wave(
    session: SessionHandle,
    parts: u32,
    leases: Out<*const ExpertLease>,
    count: Out<usize>,
    remaining: Out<usize>,
) -> i32 {
    with_session(session, |session| {
        let leases = leases.check("leases")?;
        let count = count.check("count")?;
        let remaining = remaining.check("remaining")?;
        let wave = session.wave(parts)?;
        leases.set(wave.leases().as_ptr());
        count.set(wave.leases().len());
        remaining.set(wave.remaining());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_wait(
    arena: Handle<Arena>,
    lease: In<ExpertLease>,
    part: u32,
    bytes: Out<*const c_void>,
) -> i32 {
    guarded(|| {
        let lease = lease.slice(1, 1, "lease")?[0];
        let bytes = bytes.check("bytes")?;
        bytes.set(ARENAS.get(arena)?.ram().wait_for_address(&lease, part)?.cast());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_forecast(
    session: SessionHandle,
    input: In<f32>,
    tokens: usize,
    width: usize,
    stride: usize,
) -> i32 {
    with_session(session, |session| {
        if tokens == 0 || width == 0 || stride < width {
            return Err(Error::invalid(format!("{tokens} rows of {width} floats cannot lie {stride} apart")));
        }
        let input =
            input.slice((tokens - 1).saturating_mul(stride).saturating_add(width), MAX_INPUT_FLOATS, "input")?;
        session.forecast(input.chunks(stride).map(|row| &row[..width]))
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_computed(session: SessionHandle) -> i32 {
    with_session(session, |session| {
        session.computed();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_end_step(session: SessionHandle, generated: u32) -> i32 {
    with_session(session, |session| {
        session.end_step(generated != 0);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_hold_trace(session: SessionHandle, lines: Out<usize>) -> i32 {
    with_session(session, |session| {
        let lines = lines.check("lines")?;
        lines.set(session.hold_trace());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_settle_trace(arena: Handle<Arena>, keep: In<u8>, lines: usize) -> i32 {
    guarded(|| {
        let keep = keep.slice(lines, MAX_BATCH_IDS, "keep")?;
        ARENAS.get(arena)?.settle_trace(keep.iter().map(|&flag| flag != 0))
    })
}
