// The target: the one model in a process that has the cache. The flags, the budget and the HTTP endpoints name no
// model, so there cannot be two.
#pragma once

#include "load/model-cache.h"

#include <memory>

namespace expert_cache {

// Makes a cache the target's, for as long as its model lives. A report that is being written may keep the cache itself
// a little longer, and that must not stand in the next model's way.
class target_registration {
  public:
    // Throws if there is a target already.
    explicit target_registration(const std::shared_ptr<model_cache> & cache);
    target_registration(const target_registration &) = delete;
    ~target_registration();
};

// Null if there is no target.
std::shared_ptr<model_cache> target_cache();

// Null unless this model is the target.
std::shared_ptr<model_cache> cache_of(const llama_model & model);

}  // namespace expert_cache
