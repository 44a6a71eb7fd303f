// A server's prompt cache and context checkpoints, as the library weighs them against the arena. They keep stock's limits,
// and are dropped only when the smallest arena leaves no memory for them.
#pragma once

#include "llama.h"

#include <vector>

struct server_prompt;
struct server_prompt_cache;

namespace expert_cache {

class saved_states {
  public:
    // Once the slots and the prompt cache, which may be null, are made.
    template <typename slot_list> void attach(slot_list & slots, server_prompt_cache * cache) {
        prompts_in_slots.clear();
        for (auto & slot : slots) {
            prompts_in_slots.push_back(&slot.prompt);
        }
        attach_cache(cache);
    }

    // Returns false if the state of these tokens must not be saved.
    bool make_room(size_t bytes, size_t tokens);

    // The same for a checkpoint after the first `tokens` of a slot. `draft` may be null.
    bool make_room_for_checkpoint(llama_context * target, llama_context * draft, llama_seq_id slot, int64_t tokens);

    void before_batch(llama_context * target, uint32_t tokens);

    // Tells the library what is held now.
    void report() const;

  private:
    struct listing;

    void attach_cache(server_prompt_cache * cache);

    listing list() const;

    std::vector<server_prompt *> prompts_in_slots;
    server_prompt_cache *        prompt_cache = nullptr;
};

}  // namespace expert_cache
