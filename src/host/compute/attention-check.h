// Checks one of the library's attention kernels against the CPU back end that is really loaded.
#pragma once

#include "ggml.h"

#include <string>
#include <tuple>

namespace expert_cache {

// All that decides how attention rounds, apart from the size of the batch.
struct attention_kind {
    ggml_type key_type;
    ggml_type value_type;
    int64_t   key_width;
    int64_t   value_width;
    bool      has_softcap;
    bool      has_sinks;

    bool operator<(const attention_kind & other) const {
        return std::tie(key_type, value_type, key_width, value_width, has_softcap, has_sinks) <
               std::tie(other.key_type, other.value_type, other.key_width, other.value_width, other.has_softcap,
                        other.has_sinks);
    }
};

// Why the kernel with so many lanes cannot compute such attention, or "" if its results are good enough for the mode.
std::string check_attention(uint32_t mode, uint32_t lanes, const attention_kind & kind);

}  // namespace expert_cache
