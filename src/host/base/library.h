// The engine in libexpert_arena, with exceptions for its errors.
#pragma once

#include "engine.h"
#include "llama.h"

#include <optional>
#include <stdexcept>
#include <string>

namespace expert_cache {

// Memory cannot be had now, and may be later.
struct memory_shortage : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// Throws the library's message, after `prefix`.
LLAMA_API void check(expert_arena_status status, const std::string & prefix = "");

// The library's message, or "" for success.
inline std::string objection_in(expert_arena_status status) {
    return status == EXPERT_ARENA_OK ? "" : expert_arena_last_error();
}

// What the flags have set. The first call connects to the engine, and throws if the library is another build's.
LLAMA_API expert_engine_options options();

// The library's build and both ABI versions.
LLAMA_API std::string version();

// Which part of which layer a tensor is, as the library numbers them.
struct cached_tensor {
    uint32_t layer;
    uint32_t part;
};

// Empty unless the tensor is one of the target's experts.
std::optional<cached_tensor> locate(const ggml_tensor * weights);

}  // namespace expert_cache
