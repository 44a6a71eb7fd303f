// The target's arena, for the server, which cannot reach its model's cache.
#pragma once

#include "expert_arena.h"
#include "llama.h"

namespace expert_cache {

// Null while none is running. Call it on the thread that loads and frees models.
LLAMA_API const expert_arena * target_arena();

}  // namespace expert_cache
