// Checks one of the library's kernels against the CPU back end that is really loaded.
#pragma once

#include "ggml.h"

#include <string>

namespace expert_cache {

// ggml has an op for each, and they need not round alike.
enum class weight_kind { experts, dense };

// Why the kernel cannot multiply rows of this type and width, or "" if its results are good enough.
std::string check_kernel(uint32_t kernel, weight_kind kind, ggml_type type, int64_t width);

}  // namespace expert_cache
