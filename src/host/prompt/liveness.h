// Between two segments of a graph, other graphs use the same compute buffers. This finds what must be put back.
#pragma once

#include "prompt/segments.h"

#include <unordered_map>
#include <vector>

namespace expert_cache {

struct carried_tensor {
    ggml_tensor * tensor;
    size_t        offset;  // in the graph's carry
};

struct restored_input {
    ggml_tensor * tensor;  // the input itself, or its copy on a device
    size_t        input;   // its index
};

// What is done around one segment.
struct segment_transfers {
    std::vector<restored_input> inputs;
    std::vector<carried_tensor> loads;
    std::vector<carried_tensor> stores;
};

// How graphs use a tensor that outlives them, such as a layer's KV cache.
struct state_use {
    size_t first_segment;
    size_t last_segment;
    bool   is_written;

    state_use merged_with(const state_use & other) const;

    // If so, a segment would see what a later micro-batch wrote, or miss what an earlier one did.
    bool depends_on_order() const { return is_written && first_segment != last_segment; }
};

using state_uses = std::unordered_map<const ggml_tensor *, state_use>;

struct liveness {
    std::vector<ggml_tensor *>     inputs;
    std::vector<segment_transfers> transfers;  // by segment
    size_t                         carry_bytes = 0;
    state_uses                     state;
};

// The tensor that owns the memory.
ggml_tensor * root_of(ggml_tensor * tensor);

// Throws order_obstacle.
liveness find_liveness(const recorded_graph & graph, const std::vector<segment> & segments);

}  // namespace expert_cache
