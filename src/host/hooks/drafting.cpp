#include "hooks/drafting.h"

#include "load/model-cache.h"

namespace expert_cache {

draft_scope::draft_scope(const void * drafter) {
    const auto cache = target_cache();
    if (cache && drafter != nullptr) {
        cache->drafts.begin();
    }
}

draft_scope::~draft_scope() {
    if (const auto cache = target_cache()) {
        cache->drafts.settle(cache->started_arena());
    }
}

void reject_tokens(llama_seq_id sequence, llama_pos first_position) {
    if (const auto cache = target_cache()) {
        cache->drafts.reject(sequence, first_position);
    }
}

}  // namespace expert_cache
