// The library's kernels, as they take ggml's place for one node of a graph. It is all inline, since ggml loads its CPU
// variants at run time, and they cannot link to libllama.
#pragma once

#include "base/kernel-modes.h"
#include "expert_arena.h"
#include "ggml.h"

#include <atomic>
#include <cstring>

namespace expert_cache {

struct stand_in {
    // It is switched only while no graph runs, so a graph's threads all see one value.
    const std::atomic<uint32_t> * mode;
    // For attention these are counts of lanes.
    kernel_table                  kernels;

    decltype(&expert_arena_multiply)    multiply;
    decltype(&expert_arena_attend)      attend;
    decltype(&expert_arena_sum_experts) sum_experts;

    uint32_t kernel() const { return kernels[mode->load(std::memory_order_relaxed)]; }

    bool is_fast() const { return mode->load(std::memory_order_relaxed) == fast_kernel; }
};

// A tensor's padding is the one field that ggml zeroes, copies with it, and leaves to no back end.
static_assert(sizeof(ggml_tensor::padding) >= sizeof(const stand_in *));

// `kernels` must outlive the node.
inline void set_stand_in(ggml_tensor * node, const stand_in * kernels) {
    std::memcpy(node->padding, &kernels, sizeof(kernels));
}

// Null if ggml is to compute the node, in the present mode.
inline const stand_in * stand_in_for(const ggml_tensor * node) {
    const stand_in * found = nullptr;
    std::memcpy(&found, node->padding, sizeof(found));
    return found != nullptr && found->kernel() != baseline_kernel ? found : nullptr;
}

}  // namespace expert_cache
