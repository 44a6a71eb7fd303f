#include "server/saved-states.h"

#include "base/library.h"
#include "tools/server/server-slot-sched.h"

#include <algorithm>

namespace expert_cache {
namespace {

size_t checkpoint_bytes_in(llama_context * ctx, llama_seq_id slot) {
    return ctx != nullptr ? llama_state_seq_get_size_ext(ctx, slot, LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY) : 0;
}

}  // namespace

struct saved_states::listing {
    // A null checkpoint stands for the whole of a cached prompt.
    struct place {
        server_prompt *                  prompt;
        const common_prompt_checkpoint * checkpoint;
    };

    std::vector<expert_engine_held_state> states;
    std::vector<place>                    places;
    uint32_t                              conversations = 0;

    void add(uint64_t bytes, uint64_t tokens, place found) {
        states.push_back({ conversations, found.checkpoint != nullptr, false, bytes, tokens });
        places.push_back(found);
    }

    // This ends the conversation's part of the list.
    void add_checkpoints_of(server_prompt & prompt) {
        int64_t tokens_before = 0;
        for (const auto & checkpoint : prompt.checkpoints) {
            // A slot and the prompt cache can share one, which neither frees alone.
            const bool    is_shared = checkpoint.use_count() > 1;
            const int64_t tokens    = std::max<int64_t>(checkpoint->n_tokens - tokens_before, 0);
            add(is_shared ? 0 : checkpoint->size(), tokens, { &prompt, checkpoint.get() });
            tokens_before = checkpoint->n_tokens;
        }
        ++conversations;
    }
};

void saved_states::attach_cache(server_prompt_cache * cache) {
    prompt_cache = cache;
    if (cache != nullptr) {
        cache->make_room = [this](size_t bytes, size_t tokens) {
            return make_room(bytes, tokens);
        };
    }
}

saved_states::listing saved_states::list() const {
    listing found;
    if (prompt_cache != nullptr) {
        for (server_prompt_cache_state & cached : prompt_cache->states) {
            found.add(cached.data.size(), cached.prompt.n_tokens(), { &cached.prompt, nullptr });
            found.add_checkpoints_of(cached.prompt);
        }
    }
    for (server_prompt * prompt : prompts_in_slots) {
        found.add_checkpoints_of(*prompt);
    }
    return found;
}

bool saved_states::make_room(size_t bytes, size_t tokens) {
    if (!options().is_enabled) {
        return true;
    }
    listing    held     = list();
    const bool is_clear = expert_engine_make_way(bytes, tokens, held.states.data(), held.states.size());
    // Backwards, so that a cached prompt outlives its checkpoints.
    for (size_t index = held.places.size(); index-- > 0;) {
        const listing::place & place = held.places[index];
        if (!held.states[index].is_dropped) {
            continue;
        }
        if (place.checkpoint != nullptr) {
            place.prompt->checkpoints.remove_if([&](const auto & each) { return each.get() == place.checkpoint; });
        } else {
            prompt_cache->states.remove_if([&](const auto & each) { return &each.prompt == place.prompt; });
        }
    }
    return is_clear;
}

bool saved_states::make_room_for_checkpoint(llama_context * target,
                                            llama_context * draft,
                                            llama_seq_id    slot,
                                            int64_t         tokens) {
    if (!options().is_enabled) {
        return true;
    }
    const auto &  earlier       = prompts_in_slots[slot]->checkpoints;
    const int64_t tokens_before = earlier.empty() ? 0 : earlier.back()->n_tokens;
    const size_t  bytes         = checkpoint_bytes_in(target, slot) + checkpoint_bytes_in(draft, slot);
    return make_room(bytes, std::max<int64_t>(tokens - tokens_before, 1));
}

void saved_states::before_batch(llama_context * target, uint32_t tokens) {
    const uint64_t bytes = expert_engine_untouched_bytes(std::min(tokens, llama_n_ubatch(target)));
    if (bytes != 0) {
        make_room(bytes, 0);
    }
}

void saved_states::report() const {
    if (!options().is_enabled) {
        return;
    }
    uint64_t checkpoint_bytes = 0;
    for (const server_prompt * prompt : prompts_in_slots) {
        for (const auto & checkpoint : prompt->checkpoints) {
            checkpoint_bytes += checkpoint->size();
        }
    }
    expert_engine_note_saved(prompt_cache != nullptr ? prompt_cache->size() : 0, checkpoint_bytes);
}

}  // namespace expert_cache
