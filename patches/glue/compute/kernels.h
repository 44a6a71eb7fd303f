// Which of the library's kernels may stand in for the host's.
#pragma once

#include "ggml.h"

#include <array>
#include <cstdint>

namespace expert_cache {

// For each mode that can be chosen, the kernel for these weights: one whose bits agree with the host's, or else 0, the
// host's own.
std::array<uint8_t, 4> verified_kernels(const ggml_tensor * weights);

}  // namespace expert_cache
