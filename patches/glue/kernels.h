// Which of the library's kernels may stand in for the host's, and which is in use.
#pragma once

#include "ggml.h"

#include <cstdint>

namespace expert_cache {

// The kernel for these weights when `mode` is wanted: one whose bits agree with the host's, or else 0, the host's own.
// Each type and width is checked once, and the log says what came of it.
uint32_t verified_kernel(uint32_t mode, const ggml_tensor * weights);

} // namespace expert_cache
