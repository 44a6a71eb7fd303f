// What the server asks about the target model's cache. It is a library of its own, which links only to libllama.
#pragma once

#include "expert_arena.h"
#include "llama.h"

#include <string>
#include <vector>

namespace expert_cache {

// `kind` is an EXPERT_ARENA_REPORT_ value. "" while no arena is running.
LLAMA_API std::string target_report(uint32_t kind);

// What expert_arena_make_way() decides. While no arena is running, the way is always clear.
struct way_for_state {
    bool                 is_clear = true;
    std::vector<uint8_t> is_dropped;
};

LLAMA_API way_for_state make_way(uint64_t bytes, uint64_t tokens, const std::vector<expert_arena_saved_state> & held);

LLAMA_API void note_saved(uint64_t prompt_cache_bytes, uint64_t checkpoint_bytes);

// How much of the compute buffers a micro-batch of this size would be the first to fill.
LLAMA_API uint64_t untouched_compute_bytes(uint32_t tokens);

// Why a kernel mode cannot be switched to, or "".
LLAMA_API std::string kernel_objection(uint32_t mode);

}  // namespace expert_cache
