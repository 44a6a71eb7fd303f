// What llama.cpp calls where a device can run out of memory while a model is being served.
#pragma once

#include <functional>

struct llama_model;

namespace expert_cache {

// Calls `reserve`, which throws if the compute buffers cannot be had. For a model with the cache, that is then the
// last failure, `needs_reserve` is set so that the next batch tries again, and the result is false.
bool reserve_buffers(const llama_model & model, bool & needs_reserve, const std::function<void()> & reserve);

// The same, for a graph that has outgrown the buffers.
void note_failed_allocation(const llama_model & model, bool & needs_reserve);

}  // namespace expert_cache
