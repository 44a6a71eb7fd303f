use crate::MIB;
use crate::sizing::HostMemory;
use crate::sizing::saved_state::{Drops, SavedState, StateKind, choose_drops, host_limits};

fn checkpoint(conversation: u32) -> SavedState {
    SavedState { kind: StateKind::Checkpoint, conversation, bytes: 10, tokens: 30 }
}

fn conversation(conversation: u32) -> SavedState {
    SavedState { kind: StateKind::Conversation, conversation, bytes: 100, tokens: 500 }
}

#[test]
fn older_checkpoints_go_first_and_a_slot_keeps_its_newest_two() {
    let cached = [conversation(0), checkpoint(0), checkpoint(0), checkpoint(0), conversation(1)];
    let held = [&cached[..], &[checkpoint(2); 4]].concat();
    assert_eq!(choose_drops(&held, 0), Drops::default());
    assert_eq!(choose_drops(&held, 11), Drops { indices: vec![1, 5], bytes: 20, tokens: 60 });
    assert_eq!(choose_drops(&held, 31), Drops { indices: vec![1, 5, 6, 0, 2, 3], bytes: 150, tokens: 560 });
    assert_eq!(choose_drops(&held, 999), Drops { indices: vec![1, 5, 6, 0, 2, 3, 4], bytes: 250, tokens: 1060 });
}

#[test]
fn a_host_keeps_its_own_limits_for_as_long_as_memory_can_be_had() {
    let host = HostMemory {
        prompt_cache_bytes: 200 * MIB,
        checkpoint_bytes: 10 * MIB,
        checkpoints: 32,
        ..HostMemory::default()
    };
    let limits = |mib: u64| {
        let limits = host_limits(&host, mib * MIB);
        (limits.prompt_cache_bytes, limits.checkpoints)
    };
    assert_eq!([limits(400), limits(148), limits(0)], [(200 * MIB, 32), (100 * MIB, 10), (1, 2)]);
}
