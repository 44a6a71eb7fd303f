// The Siliang engine's expert-major layout. See docs/formats.md.
#pragma once

#include <cstddef>
#include <map>
#include <string>

struct llama_model_loader;

namespace expert_cache {

// Replaces each packed tensor in the loader's list with its parts, under their standard names and shapes. Returns the
// distance between experts for each of those, or nothing for a standard file. Throws, naming what is inconsistent.
std::map<std::string, size_t> split_packed_experts(llama_model_loader & loader);

}  // namespace expert_cache
