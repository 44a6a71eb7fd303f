#pragma once

#include "expert_arena.h"
#include "ggml.h"

#include <vector>

namespace expert_cache {

// Experts that are routed together. One of llama.cpp's blocks can have more than one such layer.
struct cached_layer {
    uint32_t                         block;
    uint32_t                         experts;
    uint32_t                         top_k;
    bool                             is_feed_forward;
    std::vector<const ggml_tensor *> tensors;  // in the order of use
    std::vector<expert_arena_part>   parts;    // where each of them lies in the files
};

}  // namespace expert_cache
