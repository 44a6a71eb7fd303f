// Which of the library's kernels stand in for ggml's.
#pragma once

#include "compute/expert-stream.h"
#include "llama.h"

#include <atomic>

namespace expert_cache {

// The mode that the next graph will use. It starts as the flag has it.
LLAMA_API std::atomic<uint32_t> & kernel_mode();

// For each mode that can be chosen, a kernel that gives ggml's bits for these weights, or else ggml's own.
kernel_table verified_kernels(const ggml_tensor * weights);

}  // namespace expert_cache
