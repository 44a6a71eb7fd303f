// What a host has in RAM besides experts, and what it may yet take. The library does the sums.
#pragma once

#include "engine.h"
#include "ggml-backend.h"

#include <cstdint>
#include <map>
#include <string>

struct llama_context;

namespace expert_cache {

// All zero for null.
expert_engine_ram_use ram_use_of(const llama_context * ctx);

// The same for the RPC server at this address.
expert_engine_ram_use ram_use_on(const std::string & address, const llama_context * ctx);

// `usage` is by device, and has the weights and the compute buffers together.
void add_encoder(expert_engine_host_use &                     host,
                 const std::map<ggml_backend_dev_t, size_t> & usage,
                 const std::string &                          path);

// At most what one checkpoint of every sequence takes: the state that cannot be rolled back, wherever it is kept.
uint64_t checkpoint_bytes_of(const llama_context * ctx);

}  // namespace expert_cache
