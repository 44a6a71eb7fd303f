// Questions about ggml's back ends and their memory.
#pragma once

#include "ggml-backend.h"

namespace expert_cache {

// Both are false for null.
bool is_cpu(ggml_backend_dev_t device);
bool is_gpu(ggml_backend_dev_t device);

// Unlike ggml_backend_buft_is_host(), this is true of the CPU's repacking buffers too.
bool is_in_ram(ggml_backend_buffer_type_t type);

// The first of the scheduler's back ends that can compute from this memory.
ggml_backend_t backend_for(ggml_backend_sched_t scheduler, ggml_backend_buffer_type_t memory);

}  // namespace expert_cache
