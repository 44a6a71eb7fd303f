// Where a draft cannot change the answer, the engine chooses its length, and drafts itself if the user has no drafter.
#pragma once

#include "common.h"

namespace expert_cache {

struct drafting_slot {
    int32_t                        request;
    size_t                         tokens;  // before the one that was sampled
    const common_params_sampling & sampling;
    bool                           wants_sampled_probabilities;
    bool                           is_alone;
};

class draft_steering {
  public:
    // Before the context is made, which needs room for a draft's outputs.
    void configure(common_params & params);

    // Without the drafter that `configure` added, which keeps no state.
    common_params as_chosen(common_params params) const;

    void note_target(const llama_context * target, common_context_seq_rm_type removal);

    // The most to draft for the slot, where llama.cpp would allow `most`.
    int limit(const drafting_slot & slot, int most);

    // If so, llama.cpp's drafter only stands in for the engine's, and is not to be called.
    bool has_own_drafts() const { return is_own; }

    // For the slot that was last given a limit above zero. `prompt` is as it was when this returns.
    void look_up(llama_tokens & prompt, llama_token sampled, llama_tokens & draft) const;

    void note_drafted(size_t tokens) const;

  private:
    bool    is_own     = false;
    int     own_most   = 0;
    int     users_most = 0;  // 0 if the user's drafts are left as they are
    int32_t request    = 0;
    int     allowed    = 0;
    bool    is_steered = false;  // this step
};

}  // namespace expert_cache
