// Accelerators, such as ZenDNN, compute from any weights in RAM. Cached experts only seem to be there.
#pragma once

#include "ggml.h"

#include <vector>

namespace expert_cache {

// Throws if one would take the product of any of these from the CPU, in a long prompt.
void refuse_accelerators(const std::vector<ggml_tensor *> & experts);

}  // namespace expert_cache
