#include "load/target-status.h"

#include "base/kernel-modes.h"
#include "base/settings.h"
#include "load/target.h"

namespace expert_cache {

std::string target_report(uint32_t kind) {
    const auto cache = target_cache();
    return cache ? cache->report(kind) : "";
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
