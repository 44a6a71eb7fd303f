// What decides the bits that a context computes, besides the files that were loaded.
#pragma once

#include "llama.h"

#include <string>

namespace expert_cache {

// The context's parameters, and where each of its model's tensors is. "" for none.
LLAMA_API std::string arithmetic_of(const llama_context * ctx);

// The CPU's features, the variables that choose kernels, and where the cache has experts computed.
LLAMA_API std::string arithmetic_of_process();

}  // namespace expert_cache
