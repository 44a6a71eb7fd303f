// Before L1 is trusted, a made-up expert goes through upload, fence and compute on the user's own device.
#pragma once

#include "expert_arena.h"
#include "ggml-cpp.h"

#include <string>
#include <vector>

namespace expert_cache {

// Why the schema's banks cannot be trusted, or "". It leaves made-up bytes in slots that hold no expert yet.
// Keep its few small `buffers`: an RPC server forgets the graphs that its client will ask for again when any is freed.
std::string check_banks(expert_arena_tier *                    tier,
                        uint32_t                               schema,
                        ggml_backend_t                         backend,
                        const std::vector<ggml_tensor *> &     banks,
                        std::vector<ggml_backend_buffer_ptr> & buffers);

}  // namespace expert_cache
