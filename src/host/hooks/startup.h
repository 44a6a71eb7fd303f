// What a tool calls once it has a context, and a server as its own memory grows. Without the cache, these do nothing.
#pragma once

#include "llama.h"

#include <map>
#include <string>

namespace expert_cache {

// Sizes the arena and takes its memory. Logs why, if it cannot.
LLAMA_API bool start(llama_context * ctx);

// What a server has besides the target's context.
struct server_setup {
    const llama_context *                draft = nullptr;
    std::map<ggml_backend_dev_t, size_t> encoder_usage;
    std::string                          encoder_path;
    int32_t                              prompt_cache_mib = 0;  // 0 for none, and negative for no limit
    int32_t                              checkpoints      = 0;  // for each slot; 0 if the model needs none
};

// Puts start() off while a server loads its other models, so that the sizing sees them.
class LLAMA_API late_start {
  public:
    late_start();
    ~late_start();
};

// In place of the start() that was put off.
LLAMA_API bool start_after_others(llama_context * ctx, const server_setup & server);

// Before an image or a sound is encoded.
LLAMA_API void make_room_for_encoder();

// Why a request may not have this n_cache_reuse, or "".
LLAMA_API std::string objection_to_cache_reuse(int32_t least_chunk);

}  // namespace expert_cache
