// What a server calls around the checking of drafts, so that rejected tokens stay out of the trace.
#pragma once

#include "llama.h"

namespace expert_cache {

// Tokens that are decoded while it lives reach the trace as it ends, unless they have been rejected.
class LLAMA_API draft_scope {
  public:
    // With no drafter, lines are written at once.
    explicit draft_scope(const void * drafter);
    draft_scope(const draft_scope &) = delete;
    ~draft_scope();
};

LLAMA_API void reject_tokens(llama_seq_id sequence, llama_pos first_position);

}  // namespace expert_cache
