// The buffer that cached experts are in. It has addresses but no memory, so code that reads them without asking the
// cache faults at once.
#pragma once

#include "ggml-backend.h"
#include "load/model-cache.h"

#include <memory>

namespace expert_cache {

ggml_backend_buffer_type_t buffer_type();

// Keeps the cache until the model frees the buffer.
void bind_buffer(ggml_backend_buffer_t buffer, std::shared_ptr<model_cache> cache);

}  // namespace expert_cache
