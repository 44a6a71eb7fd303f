#include "load/target-status.h"

#include "base/kernel-modes.h"
#include "base/settings.h"
#include "load/target.h"

namespace expert_cache {

std::string target_report(uint32_t kind) {
    const auto cache = target_cache();
    return cache ? cache->report(kind) : "";
}

way_for_state make_way(uint64_t bytes, uint64_t tokens, const std::vector<expert_arena_saved_state> & held) {
    way_for_state way;
    way.is_dropped.resize(held.size());
    const auto           cache = target_cache();
    const expert_arena * arena = cache ? cache->started_arena() : nullptr;
    if (arena != nullptr) {
        uint32_t is_clear = 1;
        expert_arena_make_way(arena, bytes, tokens, held.data(), held.size(), way.is_dropped.data(), &is_clear);
        way.is_clear = is_clear != 0;
    }
    return way;
}

void note_saved(uint64_t prompt_cache_bytes, uint64_t checkpoint_bytes) {
    const auto           cache = target_cache();
    const expert_arena * arena = cache ? cache->started_arena() : nullptr;
    if (arena != nullptr) {
        expert_arena_note_saved(arena, prompt_cache_bytes, checkpoint_bytes);
    }
}

uint64_t untouched_compute_bytes(uint32_t tokens) {
    const auto cache = target_cache();
    return cache ? cache->buffers.untouched_for(tokens) : 0;
}

std::string kernel_objection(uint32_t mode) {
    if (options().is_fast() != (mode == fast_kernel)) {
        return "fast has other bits than the rest, which cached prompts would mix, so it is chosen only at start";
    }
    if (mode == baseline_kernel || mode == automatic_kernel || mode == fast_kernel) {
        return "";
    }
    // Every kernel covers Q8_0, so this asks only about the CPU.
    if (expert_arena_has_kernel(mode, GGML_TYPE_Q8_0, ggml_blck_size(GGML_TYPE_Q8_0)) != EXPERT_ARENA_OK) {
        return expert_arena_last_error();
    }
    const auto cache = target_cache();
    if (cache && !cache->uses_kernel(mode)) {
        return "it covers none of this model's experts";
    }
    return "";
}

}  // namespace expert_cache
