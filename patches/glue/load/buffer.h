// The buffer that cached experts are in: addresses that no one may touch, so that a reader we missed faults at once.
#pragma once

#include "ggml-backend.h"

#include <memory>

namespace expert_cache {

class model_cache;

ggml_backend_buffer_type_t buffer_type();

// The buffer keeps the cache alive for as long as the model has its tensors.
void bind_buffer(ggml_backend_buffer_t buffer, std::shared_ptr<model_cache> cache);

// What experts would be in without the cache, for tensors such as a LoRA's that follow their base.
ggml_backend_buffer_type_t plain_buffer_type(ggml_backend_buffer_type_t type);

}  // namespace expert_cache
