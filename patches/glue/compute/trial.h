// What the checks of the library's kernels share.
#pragma once

#include "ggml-cpp.h"

#include <random>
#include <vector>

namespace expert_cache {

// Values of many sizes, up to about 9, since sums in the wrong order differ only when they round.
std::vector<float> trial_values(size_t count, std::mt19937 & random);

ggml_backend_ptr single_threaded_cpu();

}  // namespace expert_cache
