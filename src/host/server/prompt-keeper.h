// When a server's prompts go to --expert-cache-prompts, and come back. Without that flag, this does nothing.
#pragma once

#include "llama.h"

#include <atomic>
#include <functional>
#include <memory>
#include <string>

struct common_params;
struct common_speculative;
struct server_prompt;
struct server_queue;
struct server_task;

namespace expert_cache {

class saved_states;

// A server_slot, which is private to the server's own file.
struct slot_view {
    int32_t              id;
    int32_t              most_tokens;
    server_prompt &      prompt;
    llama_context *      target;
    llama_context *      draft;
    common_speculative * drafter;
    const server_task *  task;  // the present one, or else the last
    bool                 is_idle;
    bool                 is_starting;
    bool                 is_generating;
};

class prompt_keeper {
  public:
    explicit prompt_keeper(saved_states & in_memory);
    ~prompt_keeper();

    // Before the models are loaded. Logs why, if it cannot; but a server that is waking carries on without.
    bool open(const common_params & params, bool is_waking);

    // Once the slots are made. `window` is as for server_prompt::get_reuse().
    template <typename slot_list> void attach(slot_list & slots, const common_params & params, int32_t window) {
        const auto view_of = [&slots](size_t index) {
            auto & slot = slots[index];
            using state = decltype(slot.state);
            return slot_view{ slot.id,
                              slot.n_ctx,
                              slot.prompt,
                              slot.ctx_tgt,
                              slot.ctx_dft,
                              slot.spec,
                              slot.task ? slot.task.get() : slot.task_prev.get(),
                              slot.state == state::SLOT_STATE_IDLE,
                              slot.state == state::SLOT_STATE_STARTED,
                              slot.state == state::SLOT_STATE_GENERATING };
        };
        attach_slots(slots.size(), view_of, params, window);
    }

    // Before a task is given the slot `taken`, which may also clear any idle one.
    void before_task(const server_task & task, int32_t taken);

    // Before each batch is made: restores prompts for the tasks that start, and saves them while there are none.
    void before_step(server_queue & queue);

    // Whether a slot must stay out of this batch, as its stored prompt is still being read.
    bool is_waiting(int32_t slot) const;

    // The slot now holds only what its task's own prompt starts with. Until then it has an earlier request's text, which
    // may not have been meant for the disk.
    void note_prompt_begun(int32_t slot);

    // Before a slot is given a state from a file.
    void note_replaced(int32_t slot);

    // Before a slot is erased. Returns why its conversation is still on disk, or "".
    std::string erase(int32_t slot);

    // Before a failed step ends every task. Their slots may be left with a draft's state behind the target's.
    void before_abort();

    // Before a sleep, and as soon as the loop stops: the exit then waits for clients, and may be killed meanwhile.
    void close();

    // These two end a save that is waiting for the disk. They are for any thread.
    void note_waiting_task() { has_waiting_task = true; }

    void note_stop() { is_stopping = true; }

  private:
    struct open_store;

    void attach_slots(size_t                           count,
                      std::function<slot_view(size_t)> view_of,
                      const common_params &            params,
                      int32_t                          window);

    saved_states &              states;
    std::unique_ptr<open_store> kept;
    std::atomic<bool>           has_waiting_task{ false };
    std::atomic<bool>           is_stopping{ false };
};

}  // namespace expert_cache
