// Micro-batches that go through the model together, all through one segment before any goes on to the next.
#pragma once

#include "prompt/micro-batch.h"

#include <functional>
#include <memory>

namespace expert_cache {

// A piece of a checkpoint: bytes of a cache, as they are once the micro-batches before it have been computed.
struct state_read {
    ggml_tensor * tensor;
    size_t        offset;
    size_t        bytes;
    void *        destination;
};

// Is told the share of the work that is done, from 0 to 1. Returns false to cancel the rest.
using pass_observer = std::function<bool(double done)>;

// The library's verdict on a pass of two such micro-batches.
uint32_t judge_pair(const micro_batch & batch);

class pass {
  public:
    bool is_empty() const { return members.empty(); }

    uint64_t tokens() const { return size.tokens; }

    uint32_t most_tokens_in_a_batch() const;

    // Whether it would be exact, and within the arenas' means, to take this one too.
    bool can_add(const micro_batch & batch) const;
    void add(std::unique_ptr<micro_batch> batch);

    // The same for so many more tokens, if they are like those that it has.
    bool has_room_for(uint64_t more_tokens) const;

    micro_batch & last() { return *members.back().batch; }

    // `owner` keeps the destination alive.
    void add_read(const state_read & read, std::shared_ptr<void> owner);

    // A failure of the session's stops it too.
    ggml_status compute(session & experts, const pass_observer & observer);

  private:
    struct member {
        std::unique_ptr<micro_batch> batch;
        size_t                       carry_start;
        std::vector<state_read>      reads;  // for after it
    };

    ggml_status compute_by_layer(session & experts, const pass_observer & observer);
    ggml_status compute_by_batch(session & experts, const pass_observer & observer);
    ggml_status compute_segment(member & next, size_t segment, session & experts, const pass_observer & observer);

    std::vector<member>                members;
    std::vector<std::shared_ptr<void>> read_owners;
    state_uses                         state;
    expert_arena_pass_size             size = {};
    staging                            staged;
    uint64_t                           token_segments_done = 0;
};

}  // namespace expert_cache
