// What a tool calls once it has a context. For a model without the cache, these do nothing.
#pragma once

#include "llama.h"

namespace expert_cache {

// Sizes the arena and takes its memory. Logs why, if it cannot.
LLAMA_API bool start(llama_context * ctx);

// Puts start() off while a server loads its other models, so that the sizing sees them.
class LLAMA_API late_start {
  public:
    late_start();
    ~late_start();

    // As start(). It lowers the prompt cache's limit, if the arena is sized automatically and both would not fit.
    bool finish(llama_context * ctx, int32_t & prompt_cache_mib);
};

}  // namespace expert_cache
