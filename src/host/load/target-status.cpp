#include "load/target-status.h"

#include "load/model-cache.h"

namespace expert_cache {

const expert_arena * target_arena() {
    const auto cache = target_cache();
    return cache ? cache->started_arena() : nullptr;
}

}  // namespace expert_cache
