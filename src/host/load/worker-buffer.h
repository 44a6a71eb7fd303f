// The buffer of a worker's layers. Its experts have addresses there, by which graphs name them, but are never sent.
#pragma once

#include "ggml-backend.h"

namespace expert_cache {

// The device's own type in all but its layout. It has the same name, so the loader keeps one group of tensors for both.
ggml_backend_buffer_type_t worker_buffer_type(ggml_backend_dev_t device);

bool is_worker_buffer_type(ggml_backend_buffer_type_t type);

}  // namespace expert_cache
