// All that a slot holds of a prompt: each context's sequence, the drafter's own state, and the context checkpoints.
#pragma once

#include "llama.h"
#include "store/byte-streams.h"

#include <functional>
#include <vector>

struct common_speculative;
struct server_prompt;

namespace expert_cache {

// Raise it whenever write_slot() or write_sequence() writes anything differently.
constexpr int slot_state_layout = 1;

struct slot_state_parts {
    llama_seq_id         id;
    server_prompt &      prompt;
    llama_context *      target;
    llama_context *      draft;    // may be null
    common_speculative * drafter;  // may be null
};

// The pairs of expert_arena_prompt's `spans`. `window` is as for server_prompt::get_reuse().
std::vector<uint32_t> spans_of(const slot_state_parts & slot, int32_t window);

void write_slot(const slot_state_parts & slot, byte_sink & sink);

// What is worth keeping of a state that is read.
struct restore_limits {
    size_t shared_tokens;
    size_t checkpoints;
    bool   needs_masked_cells;

    // Is given a checkpoint's bytes and tokens, and returns whether there is memory for it.
    std::function<bool(size_t, size_t)> make_room;
};

// Replaces what the slot holds. If this throws, the slot is empty.
void read_slot(const slot_state_parts &         slot,
               const std::vector<llama_token> & tokens,
               const restore_limits &           limits,
               const byte_source &              source);

}  // namespace expert_cache
