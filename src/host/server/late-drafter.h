// An MTP head follows each of a prompt's batches, and needs its hidden states. If the batch waits for a pass, so does the
// head, which then gets the same calls in the same order.
#pragma once

#include "../hooks/long-prompt.h"
#include "common.h"

#include <functional>
#include <list>

struct common_speculative;

namespace expert_cache {

class late_drafter {
  public:
    // Before llama_process(). It tells `lone` where the hidden states go, if it takes the batch.
    void begin_batch(llama_context * ctx, common_speculative * head, const common_batch & batch, lone_batch & lone);

    // Takes the batch's result, and returns the one to use.
    int32_t end_batch(int32_t result, bool is_deferred);

    // If so, the server must not show the batch to the drafter itself.
    bool has_taken_batch() const { return is_taken; }

    // For work that has read the drafter's state. If the drafter is behind, it is done again at this point of the prompt.
    void repeat_in_turn(std::function<void()> work);

    // Once the prompt has been given up.
    void forget() { waiting.clear(); }

  private:
    struct waiting_batch {
        std::vector<common_batch::token> tokens;
        std::vector<float>               hidden_states;
        std::function<void()>            afterwards;
    };

    bool catch_up();

    llama_context *          target  = nullptr;
    common_speculative *     drafter = nullptr;
    std::list<waiting_batch> waiting;
    bool                     is_taken   = false;
    bool                     has_failed = false;
};

}  // namespace expert_cache
