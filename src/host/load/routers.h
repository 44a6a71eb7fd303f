// Copies each layer's router out of the model, wherever it was placed. The copies guide prefetch, never the output.
#pragma once

#include "load/cached-layer.h"

struct llama_model;

namespace expert_cache {

void set_routers(const llama_model & model, const std::vector<cached_layer> & layers, const expert_arena_model * files);

}
