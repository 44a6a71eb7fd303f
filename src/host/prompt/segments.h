// Cuts a graph just before each layer's first use of its experts.
#pragma once

#include "prompt/recorded-graph.h"

#include <cstdint>
#include <vector>

namespace expert_cache {

// A segment is one layer's experts, and all that follows them up to the next layer's. The first has no experts.
struct segment {
    int64_t                     layer = -1;
    std::vector<recorded_split> splits;  // or parts of them
};

std::vector<segment> cut_into_segments(const recorded_graph & graph);

}  // namespace expert_cache
