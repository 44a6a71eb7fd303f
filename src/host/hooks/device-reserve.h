// What `--expert-cache-l1-mib auto` must leave on each device. L1 is allocated before most of that.
#pragma once

#include "llama.h"

#include <map>

struct common_params;

namespace expert_cache {

// For a server, before it loads the model.
void note_encoder_usage(const std::map<ggml_backend_dev_t, size_t> & usage);

// Measures the model, and any draft model, without allocating them.
void measure_device_reserves(common_params &              params,
                             const llama_model_params &   model_params,
                             const llama_context_params & context_params);

}  // namespace expert_cache
