// Which of the library's kernels stand in for ggml's.
#pragma once

#include "base/kernel-modes.h"
#include "compute/attention-check.h"
#include "compute/kernel-check.h"
#include "llama.h"

#include <atomic>

namespace expert_cache {

// The mode that the next graph will use. It starts as the flag has it.
LLAMA_API std::atomic<uint32_t> & kernel_mode();

// For each mode that can be chosen, a kernel that has passed its check for these weights, or else ggml's own.
kernel_table verified_kernels(const ggml_tensor * weights, weight_kind kind);

// The same for attention, whose kernels are known by their lanes.
kernel_table verified_kernels(const attention_kind & kind);

kernel_table in_every_mode_but_baseline(uint32_t kernel);

}  // namespace expert_cache
