// Where FRONT tensors, a layer's attention-input weights, lie on their device: layers take two banks in turn.
#pragma once

#include "ggml-backend.h"

#include <map>
#include <vector>

struct LLM_TN_IMPL;

namespace expert_cache {

constexpr size_t front_bank_count = 2;

// CUDA pins whole pages, and refuses to pin one twice. No system's are larger than this.
constexpr size_t page_bytes = 64 << 10;

using tensors_by_block = std::map<uint32_t, std::vector<ggml_tensor *>>;

// Whether this is a FRONT tensor, bound for a buffer type in which it can be rolled.
bool can_roll(const LLM_TN_IMPL & name, ggml_backend_buffer_type_t type);

// A type that makes an ordinary buffer of `type`, with the tensors laid out in the banks.
ggml_backend_buffer_type_t rolling_buffer_type(ggml_backend_buffer_type_t type);

tensors_by_block group_by_block(const std::vector<ggml_tensor *> & tensors);

// What one layer takes of its bank.
size_t layer_bytes(ggml_backend_buffer_type_t type, const std::vector<ggml_tensor *> & layer);

size_t bank_bytes(ggml_backend_buffer_type_t type, const tensors_by_block & blocks);

}  // namespace expert_cache
