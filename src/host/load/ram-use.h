// What a host has in RAM besides experts, and what it may yet take. The library does the sums.
#pragma once

#include "ggml-backend.h"

#include <cstdint>
#include <map>
#include <string>

struct llama_context;

namespace expert_cache {

struct ram_use {
    // These have been written, so the OS counts them as taken.
    uint64_t weight_bytes   = 0;
    uint64_t kv_cache_bytes = 0;
    // This has not.
    uint64_t compute_bytes  = 0;
};

// All zero for null.
ram_use ram_use_of(const llama_context * ctx);

// `usage` is by device, and has the weights, which are about as large as the file, and the compute buffers together.
ram_use ram_use_of_encoder(const std::map<ggml_backend_dev_t, size_t> & usage, const std::string & path);

// At most what one checkpoint of every sequence takes: the state that cannot be rolled back, wherever it is kept.
uint64_t checkpoint_bytes_of(const llama_context * ctx);

}  // namespace expert_cache
