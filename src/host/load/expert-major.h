// The expert-major layout, in which each expert's parts lie together in one packed tensor. See docs/formats.md.
#pragma once

#include <cstddef>
#include <map>
#include <string>

struct llama_model_loader;

namespace expert_cache {

// By tensor name: the distance in the file from one expert to the next.
using expert_strides = std::map<std::string, size_t>;

// Replaces each packed tensor in the loader's list with its parts, under their standard names and shapes. Returns their
// strides, or none for a standard file. Throws, naming what is inconsistent.
expert_strides split_packed_experts(llama_model_loader & loader);

}  // namespace expert_cache
