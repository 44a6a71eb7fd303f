// Requests that share one KV cache take turns when together they would overflow it. One that waits has its state moved
// out to RAM. Part of this is a template, as server_slot is private to the server's own file.
#pragma once

#include "llama.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

struct common_params;

namespace expert_cache {

class saved_states;

class turns {
  public:
    explicit turns(saved_states & saved);
    ~turns();

    // Once the model has loaded. `draft` may be null. `purge` frees an idle slot's cells, and is false if none has any.
    void attach(const common_params & params,
                llama_context *       target,
                llama_context *       draft,
                std::function<bool()> purge);

    // Before each step. Returns the slots whose state could not be brought back, and whose requests must fail.
    template <typename slot_list> std::vector<llama_seq_id> take(const slot_list & slots) {
        begin();
        for (const auto & slot : slots) {
            if (!slot.is_processing()) {
                continue;
            }
            using task_type = decltype(slot.task->type);

            const auto & task = *slot.task;
            const bool   is_text =
                task.type == task_type::SERVER_TASK_TYPE_COMPLETION || task.type == task_type::SERVER_TASK_TYPE_INFILL;
            const int64_t held   = std::max(slot.prompt.n_tokens(), task.n_tokens());
            // Several answers to one prompt share its cells, and so stay together.
            const int64_t shared = task.is_child() ? task.n_tokens() : 0;
            add(task.id, slot.id, held - shared,
                is_text && !task.is_parent() && !task.is_child() && !slot.audio_stream);
        }
        return decide();
    }

    bool is_waiting(llama_seq_id slot) const { return waiting.count(slot) > 0; }

    // As a slot's request ends. If it returns true, the slot's tokens are not in the KV cache, and must be cleared.
    bool forget(llama_seq_id slot) { return waiting.erase(slot) > 0; }

  private:
    struct listing;

    struct moved_state {
        std::vector<uint8_t> target;
        std::vector<uint8_t> draft;
    };

    void                      begin();
    void                      add(int32_t request, llama_seq_id slot, uint64_t tokens, bool can_wait);
    std::vector<llama_seq_id> decide();
    void                      move_out(llama_context * ctx, llama_seq_id slot, std::vector<uint8_t> & state);
    bool                      bring_back(llama_context * ctx, llama_seq_id slot, const std::vector<uint8_t> & state);

    saved_states &                      memory;
    const std::unique_ptr<listing>      requests;
    std::map<llama_seq_id, moved_state> waiting;
    llama_context *                     target_context = nullptr;  // null unless the slots share their cells
    llama_context *                     draft_context  = nullptr;
    std::function<bool()>               purge_idle_slot;
    uint32_t                            most_tokens_in_a_step = 1;
};

}  // namespace expert_cache
