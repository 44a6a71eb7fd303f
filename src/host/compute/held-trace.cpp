#include "compute/held-trace.h"

namespace expert_cache {

void held_trace::add(int32_t sequence, int32_t position) {
    tokens.push_back({ sequence, position });
    is_kept.push_back(1);
}

void held_trace::reject(int32_t sequence, int32_t first_position) {
    for (size_t line = 0; line < tokens.size(); ++line) {
        if (tokens[line].sequence == sequence && tokens[line].position >= first_position) {
            is_kept[line] = 0;
        }
    }
}

void held_trace::settle(const expert_arena * arena) {
    if (!tokens.empty()) {
        expert_arena_settle_trace(arena, is_kept.data(), is_kept.size());
    }
    tokens.clear();
    is_kept.clear();
    holding = false;
}

}  // namespace expert_cache
