#include "hooks/drafting.h"

#include "engine.h"

namespace expert_cache {

draft_scope::draft_scope(const void * drafter) {
    if (drafter != nullptr) {
        expert_engine_begin_drafts();
    }
}

draft_scope::~draft_scope() {
    expert_engine_settle_drafts();
}

void reject_tokens(llama_seq_id sequence, llama_pos first_position) {
    expert_engine_reject_drafts(sequence, first_position);
}

}  // namespace expert_cache
