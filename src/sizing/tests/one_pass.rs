use crate::MIB;
use crate::sizing::one_pass::{PassSize, PassVerdict, PoolRoom, judge, may_stage};
use crate::sizing::{ArenaLimits, PromptShape};

/// 24 layers of 32 experts, of 2 MiB each.
fn pool(capacity: u32) -> [PoolRoom; 1] {
    [PoolRoom { slot_bytes: 2 * MIB, capacity, experts: 768, largest_layer: 32 }]
}

fn prompt(batches: u64) -> PassSize {
    PassSize {
        batches,
        tokens: batches * 512,
        carry_bytes: batches * 4 * MIB,
        record_bytes: batches * MIB,
        uploads_experts: false,
    }
}

#[test]
fn a_pass_takes_at_most_a_quarter_of_the_arena() {
    assert_eq!(judge(prompt(25), &pool(200)), PassVerdict::Fits);
    assert_eq!(judge(prompt(26), &pool(200)), PassVerdict::TooLarge);
}

#[test]
fn a_pass_leaves_room_for_a_whole_layer() {
    assert_eq!(judge(prompt(2), &pool(40)), PassVerdict::Fits);
    assert_eq!(judge(prompt(3), &pool(40)), PassVerdict::TooLarge);
    assert_eq!(judge(prompt(1), &pool(8)), PassVerdict::TooLarge);
}

#[test]
fn tokens_and_records_are_bounded_in_any_arena() {
    assert_eq!(judge(prompt(32), &pool(700)), PassVerdict::Fits);
    assert_eq!(judge(prompt(33), &pool(700)), PassVerdict::TooLarge);
    assert_eq!(judge(PassSize { record_bytes: 129 * MIB, ..prompt(2) }, &pool(700)), PassVerdict::TooLarge);
}

#[test]
fn resident_experts_need_a_pass_only_to_be_uploaded() {
    assert_eq!(judge(prompt(4), &pool(768)), PassVerdict::Needless);
    assert_eq!(judge(prompt(4), &pool(765)), PassVerdict::Needless);
    assert_eq!(judge(PassSize { uploads_experts: true, ..prompt(4) }, &pool(768)), PassVerdict::Fits);
}

#[test]
fn a_device_keeps_half_of_its_free_memory() {
    assert!(may_stage(500 * MIB, 1000 * MIB));
    assert!(!may_stage(501 * MIB, 1000 * MIB));
}

#[test]
fn a_prompt_takes_as_many_passes_as_its_carry_needs() {
    let limits = ArenaLimits { smallest: 16 * MIB, smallest_elastic: 16 * MIB, full: 768 * 2 * MIB };
    let passes = |tokens, arena_mib: u64| {
        let prompt =
            PromptShape { tokens, micro_batch_tokens: 512, carry_bytes_per_token: 8192, layers: 24, experts: 768 };
        prompt.passes(arena_mib * MIB, limits)
    };
    assert_eq!([passes(1, 400), passes(12_800, 400), passes(12_801, 400)], [1, 1, 2]);
    assert_eq!(passes(40_000, 1400), 3, "a pass has at most 16,384 tokens");
    assert_eq!(passes(3000, 16), 6, "with less than a layer, each micro-batch goes alone");
}
