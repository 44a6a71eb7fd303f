// The expert-major layout, in which each expert's parts lie together in one packed tensor.
#pragma once

#include "engine.h"

#include <set>
#include <string>
#include <vector>

struct llama_model_loader;

namespace expert_cache {

bool has_packed_experts(const llama_model_loader & loader);

// Replaces each packed tensor in the loader's list with its parts, under their standard names and shapes, and returns
// those names. Throws, naming what is inconsistent.
std::set<std::string> split_packed_experts(llama_model_loader & loader, const std::vector<expert_engine_file> & files);

}  // namespace expert_cache
