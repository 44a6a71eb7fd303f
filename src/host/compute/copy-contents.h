// What a device's copy of a tensor of experts holds so far.
#pragma once

#include "base/library.h"

#include <valarray>

namespace expert_cache {

// Each is by expert. Unlike vectors of bool, these are arrays that the library can write to.
struct copy_contents {
    std::valarray<bool> has_expert;
    std::valarray<bool> has_zeros;  // at the start of its place, where the expert before is overread
    std::valarray<bool> was_routed;

    void reset(size_t experts) {
        for (std::valarray<bool> * flags : { &has_expert, &has_zeros, &was_routed }) {
            // Resizing may allocate, even to the same size.
            if (flags->size() != experts) {
                flags->resize(experts);
            }
            *flags = false;
        }
    }

    bool has_any() const { return has_expert.max(); }

    expert_engine_target target(uint32_t part, uint32_t bank) {
        return { part, bank, &has_expert[0], has_expert.size() };
    }
};

}  // namespace expert_cache
