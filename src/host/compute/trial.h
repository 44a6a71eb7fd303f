// What the checks of the library's kernels share.
#pragma once

#include "ggml-cpp.h"

#include <random>
#include <vector>

namespace expert_cache {

// Values of many sizes, up to about 9, since sums in the wrong order differ only when they round.
std::vector<float> trial_values(size_t count, std::mt19937 & random);

// Any bytes are a valid block. Draws them until its values are neither tiny nor huge.
void draw_block(ggml_type type, uint8_t * block, std::mt19937 & random);

ggml_backend_ptr single_threaded_cpu();

// Fast's bits are its own, so its results need only be near. Other modes' must be the same.
bool is_good_enough(uint32_t mode, const float * actual, const ggml_tensor * expected);

// What is wrong with a kernel whose results are not.
const char * shortcoming_of(uint32_t mode);

}  // namespace expert_cache
