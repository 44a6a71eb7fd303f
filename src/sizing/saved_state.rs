//! What a host's saved conversations may take, and which go first when the smallest arena leaves too little.
//!
//! A conversation that is computed again is cut into other batches, and so gets other bits. State is therefore dropped
//! only when the alternative is to be killed.

use std::collections::HashMap;

use super::elastic::LEAST_HEADROOM;
use super::ram::HostMemory;

/// Saved state never takes the last of the memory, which requests need for their own buffers.
pub(crate) const KEPT_FREE: u64 = LEAST_HEADROOM;
/// A host takes two near the end of every prompt, and needs both to carry on from it.
const NEWEST_CHECKPOINTS: u32 = 2;

/// The most that a host's own caches can take, with the arena at its smallest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostLimits {
    /// For the prompt cache.
    pub prompt_cache_bytes: u64,
    /// For each sequence.
    pub checkpoints: u32,
}

/// `attainable` is what the caches hold, what is available, and what the arena could give up.
pub(crate) fn host_limits(host: &HostMemory, attainable: u64) -> HostLimits {
    let room = attainable.saturating_sub(KEPT_FREE);
    let affordable = room.checked_div(host.checkpoint_bytes).unwrap_or(u64::MAX);
    let affordable = u32::try_from(affordable).unwrap_or(u32::MAX);
    HostLimits {
        // Hosts take zero for no limit.
        prompt_cache_bytes: host.prompt_cache_bytes.min(room.max(1)),
        checkpoints: host.checkpoints.min(affordable.max(NEWEST_CHECKPOINTS)),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StateKind {
    /// A whole conversation in the prompt cache. Its checkpoints go with it.
    Conversation,
    Checkpoint,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SavedState {
    pub kind: StateKind,
    /// Any number that a conversation's states share.
    pub conversation: u32,
    /// What dropping it would free.
    pub bytes: u64,
    /// What would have to be computed again without it.
    pub tokens: u64,
}

/// The states to drop, and what that comes to.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Drops {
    pub indices: Vec<usize>,
    pub bytes: u64,
    pub tokens: u64,
}

/// The checkpoints that only an edit of an earlier turn would need.
fn older_checkpoints(held: &[SavedState]) -> Vec<usize> {
    let mut newer = HashMap::<u32, u32>::new();
    let mut older = Vec::new();
    for (index, state) in held.iter().enumerate().rev() {
        if state.kind != StateKind::Checkpoint {
            continue;
        }
        let count = newer.entry(state.conversation).or_default();
        if *count >= NEWEST_CHECKPOINTS {
            older.push(index);
        }
        *count += 1;
    }
    older.reverse();
    older
}

/// Frees `shortfall` bytes if `held`, which is oldest first, allows: older checkpoints go, then whole conversations.
pub(crate) fn choose_drops(held: &[SavedState], shortfall: u64) -> Drops {
    let mut drops = Drops::default();
    for index in older_checkpoints(held) {
        if drops.bytes >= shortfall {
            return drops;
        }
        drops.indices.push(index);
        drops.bytes = drops.bytes.saturating_add(held[index].bytes);
        drops.tokens = drops.tokens.saturating_add(held[index].tokens);
    }
    for whole in held.iter().filter(|state| state.kind == StateKind::Conversation) {
        if drops.bytes >= shortfall {
            break;
        }
        for (index, state) in held.iter().enumerate().filter(|(_, state)| state.conversation == whole.conversation) {
            if drops.indices.contains(&index) {
                // The conversation's own count covers these tokens.
                drops.tokens = drops.tokens.saturating_sub(state.tokens);
            } else {
                drops.indices.push(index);
                drops.bytes = drops.bytes.saturating_add(state.bytes);
            }
        }
        drops.tokens = drops.tokens.saturating_add(whole.tokens);
    }
    drops
}
