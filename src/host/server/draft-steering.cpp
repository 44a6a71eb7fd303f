#include "server/draft-steering.h"

#include "engine.h"
#include "speculative.h"

#include <algorithm>
#include <climits>

namespace expert_cache {

void draft_steering::configure(common_params & params) {
    common_params_speculative & drafting = params.speculative;

    const int  longest    = std::min<int>(expert_engine_get_options().longest_steered_draft, params.n_batch - 1);
    // Even `--spec-type none` adds to the list.
    const bool has_chosen = drafting.types.size() > 1 || drafting.has_dft() || drafting.has_synth();
    // These draw random numbers for each drafted token.
    const bool is_random  = drafting.draft.probabilistic || drafting.has_synth();

    is_own     = longest > 0 && !has_chosen;
    own_most   = longest;
    users_most = has_chosen && !is_random ? std::min(longest, common_speculative_n_max(&drafting)) : 0;
    if (is_own) {
        drafting.types.push_back(COMMON_SPECULATIVE_TYPE_NGRAM_SIMPLE);
        drafting.ngram_simple.size_m = longest;
    }
}

common_params draft_steering::as_chosen(common_params params) const {
    if (is_own) {
        params.speculative.types.pop_back();
    }
    return params;
}

// Going back to a checkpoint takes a second step, which would hide how many of a drafter's tokens were right. The engine
// judges its own drafts by the tokens themselves.
void draft_steering::note_target(const llama_context * target, common_context_seq_rm_type removal) {
    const int most_undone = removal == COMMON_CONTEXT_SEQ_RM_TYPE_PART ? INT_MAX : llama_n_rs_seq(target);
    if (users_most > most_undone) {
        users_most = 0;
    }
}

int draft_steering::limit(const drafting_slot & slot, int most) {
    const bool can_steer = slot.is_alone && !slot.sampling.backend_sampling && most > 0;
    if (is_own) {
        // llama.cpp gives those for no drafted token.
        const bool can_draft = can_steer && !slot.wants_sampled_probabilities;
        if (can_draft) {
            request = slot.request;
            allowed = std::min(most, own_most);
        }
        return can_draft ? allowed : 0;
    }
    is_steered = can_steer && users_most > 0;
    return is_steered ? expert_engine_limit_draft(slot.request, slot.tokens, std::min(most, users_most)) : most;
}

void draft_steering::look_up(llama_tokens & prompt, llama_token sampled, llama_tokens & draft) const {
    prompt.push_back(sampled);
    size_t       first  = 0;
    const size_t length = expert_engine_look_up_draft(request, prompt.data(), prompt.size(), allowed, &first);
    draft.assign(prompt.begin() + first, prompt.begin() + first + length);
    prompt.pop_back();
}

void draft_steering::note_drafted(size_t tokens) const {
    if (is_steered) {
        expert_engine_note_drafted(tokens);
    }
}

}  // namespace expert_cache
