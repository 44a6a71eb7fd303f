//! Steering a server's drafts.

use std::sync::LazyLock;
use std::time::Instant;

use parking_lot::Mutex;

use super::outcome::value;
use crate::engine::policy::drafts::{Moment, Steering};

static STEERING: LazyLock<Mutex<Steering>> = LazyLock::new(|| Mutex::new(Steering::new()));

#[unsafe(no_mangle)]
extern "C" fn expert_engine_look_up_draft(
    request: i32,
    tokens: *const i32,
    count: usize,
    most: usize,
    first: &mut usize,
) -> usize {
    value(|| {
        // SAFETY: the host has so many, and at least one.
        let tokens = unsafe { std::slice::from_raw_parts(tokens, count) };
        let draft = STEERING.lock().look_up(Moment { request, tokens: count, time: Instant::now() }, tokens, most);
        *first = draft.start;
        Ok(draft.len())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_limit_draft(request: i32, tokens: usize, most: usize) -> usize {
    value(|| Ok(STEERING.lock().limit(Moment { request, tokens, time: Instant::now() }, most)))
}

#[unsafe(no_mangle)]
extern "C" fn expert_engine_note_drafted(tokens: usize) {
    STEERING.lock().note_drafted(tokens);
}
