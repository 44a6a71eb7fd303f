// The last layer's state for each token of a batch, which an MTP head reads from the target's context.
#pragma once

#include "llama.h"

#include <vector>

namespace expert_cache {

// In floats. 0 unless the context gives them for every token.
LLAMA_API size_t hidden_width(const llama_context & ctx);

// Makes them those of the context's last batch.
LLAMA_API void put_hidden_states(llama_context & ctx, const std::vector<float> & states);

}  // namespace expert_cache
