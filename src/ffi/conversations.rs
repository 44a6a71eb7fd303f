//! Sharing memory with the host's saved conversations.

use super::arena::ARENAS;
use super::boundary::guarded;
use super::handles::Handle;
use super::pointers::{In, Out, SizeTagged};
use super::types::given;
use crate::arena::Need;
use crate::sizing::saved_state::{SavedState, StateKind};
use crate::{Arena, Error, Result};

const SAVED_CONVERSATION: u32 = 0;
const SAVED_CHECKPOINT: u32 = 1;
const MAX_SAVED_STATES: usize = 1 << 20;

size_tagged!(CSavedState first 32 { kind: u32, conversation: u32, bytes: u64, tokens: u64 });

fn state_from(state: &CSavedState) -> Result<SavedState> {
    let kind = match state.kind {
        SAVED_CONVERSATION => StateKind::Conversation,
        SAVED_CHECKPOINT => StateKind::Checkpoint,
        other => return Err(Error::invalid(format!("unknown kind of saved state {other}"))),
    };
    Ok(SavedState { kind, conversation: state.conversation, bytes: state.bytes, tokens: state.tokens })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_host_limits(
    arena: Handle<Arena>,
    held_bytes: u64,
    prompt_cache_bytes: Out<u64>,
    checkpoints: Out<u32>,
) -> i32 {
    guarded(|| {
        let prompt_cache_bytes = prompt_cache_bytes.check("prompt_cache_bytes")?;
        let checkpoints = checkpoints.check("checkpoints")?;
        let limits = ARENAS.get(arena)?.host_limits(held_bytes);
        prompt_cache_bytes.set(limits.prompt_cache_bytes);
        checkpoints.set(limits.checkpoints);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_make_way(
    arena: Handle<Arena>,
    bytes: u64,
    tokens: u64,
    held: In<CSavedState>,
    held_count: usize,
    is_dropped: Out<u8>,
    is_clear: Out<u32>,
) -> i32 {
    guarded(|| {
        let arena = ARENAS.get(arena)?;
        let is_clear = is_clear.check("is_clear")?;
        let need = Need { bytes, tokens: given(tokens) };
        if held_count == 0 {
            is_clear.set(arena.make_way(need, &[]).is_clear.into());
            return Ok(());
        }
        let held = held.read_all(held_count, MAX_SAVED_STATES, "held")?;
        let held = held.iter().map(state_from).collect::<Result<Vec<_>>>()?;
        let mut is_dropped = is_dropped.check("is_dropped")?;
        let is_dropped = is_dropped.slice(held_count);
        let way = arena.make_way(need, &held);
        is_dropped.fill(0);
        for index in way.drops {
            is_dropped[index] = 1;
        }
        is_clear.set(way.is_clear.into());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn expert_arena_note_saved(arena: Handle<Arena>, prompt_cache_bytes: u64, checkpoint_bytes: u64) -> i32 {
    guarded(|| {
        ARENAS.get(arena)?.note_saved(prompt_cache_bytes, checkpoint_bytes);
        Ok(())
    })
}
