#include "server/prompt-keeper.h"

#include "base/library.h"
#include "log.h"
#include "server/saved-states.h"
#include "server/slot-state.h"
#include "server/state-identity.h"
#include "store/prompt-store.h"
#include "tools/server/server-queue.h"
#include "tools/server/server-slot-sched.h"

#include <algorithm>
#include <stdexcept>

namespace expert_cache {
namespace {

constexpr int no_task = -1;

// A look-up on a sound disk ends sooner, so requests that come together start in one batch, as they do in stock.
constexpr uint32_t first_wait_ms = 250;
// With nothing else to compute. The server looks at its queue in between.
constexpr uint32_t idle_wait_ms  = 20;

struct slot_progress {
    // The last task for which the slot has been through each step.
    int looked_up = no_task;
    int begun     = no_task;
    int saved     = no_task;

    // It outlasts the slot's own tokens, which the server clears when another slot starts.
    prompt_outline last_stored;
};

struct lookup {
    int            task = no_task;
    prompt_outline request;
    prompt_outline held;
};

slot_state_parts parts_of(const slot_view & slot) {
    return { slot.id, slot.prompt, slot.target, slot.draft, slot.drafter };
}

// An image's or a sound's tokens are all LLAMA_TOKEN_NULL.
std::vector<llama_token> ids_of(const server_tokens & tokens) {
    std::vector<llama_token> ids(tokens.size());
    for (size_t index = 0; index < ids.size(); ++index) {
        ids[index] = tokens[index];
    }
    return ids;
}

expert_engine_slot_request request_in(const slot_view & slot, const slot_progress & done) {
    if (slot.task == nullptr) {
        return {};
    }
    const server_task_type type = slot.task->type;

    expert_engine_slot_request request = {};
    request.id                         = slot.task->id;
    request.begun_id                   = done.begun;
    request.saved_id                   = done.saved;
    request.allows_caching             = slot.task->params.cache_prompt;
    request.is_completion              = type == SERVER_TASK_TYPE_COMPLETION || type == SERVER_TASK_TYPE_INFILL;
    request.is_child                   = slot.task->is_child();
    request.has_activated_adapter      = lora_all_alora(slot.prompt.lora);
    return request;
}

bool holds_text_of_its_task(const slot_view & slot) {
    const server_tokens & held = slot.prompt.tokens;

    expert_engine_slot_contents contents = {};
    contents.held                        = held.size();
    contents.text                        = held.get_text_tokens().size();
    contents.computed                    = llama_memory_seq_pos_max(llama_get_memory(slot.target), slot.id) + 1;
    contents.asked                       = slot.task->tokens.size();
    contents.shared                      = held.get_common_prefix(slot.task->tokens);
    return expert_engine_is_text_of_its_request(&contents);
}

// Up to the end of a chat's first message from the user, or else the whole request.
size_t opening_of(const server_task & task) {
    for (const common_chat_msg_span & span : task.params.message_spans.spans) {
        if (span.role == COMMON_CHAT_ROLE_USER) {
            return span.pos + span.len;
        }
    }
    return task.tokens.size();
}

}  // namespace

struct prompt_keeper::open_store {
    open_store(const common_params & params, prompt_keeper & keeper) :
        owner(keeper),
        store(files_behind_state(params)) {}

    prompt_keeper & owner;
    prompt_store    store;
    lookup          sought;

    // These are empty until the slots are attached.
    std::function<slot_view(size_t)> view_of;
    std::vector<slot_progress>       progress;
    std::string                      server_setting;
    int32_t                          window           = 0;
    int32_t                          most_checkpoints = 0;
    bool                             has_full_window  = false;
    bool                             has_shared_cells = false;

    template <typename test> bool has_slot(const test & is_wanted) const {
        for (size_t index = 0; index < progress.size(); ++index) {
            if (is_wanted(view_of(index))) {
                return true;
            }
        }
        return false;
    }

    bool is_busy() const {
        return has_slot([](const slot_view & slot) { return !slot.is_idle; });
    }

    bool is_unsaved(const slot_view & slot) const {
        const expert_engine_slot_request request = request_in(slot, progress[slot.id]);
        return expert_engine_awaits_saving(&request);
    }

    bool awaits_lookup(const slot_view & slot) const {
        const expert_engine_slot_request request = request_in(slot, progress[slot.id]);
        return slot.is_starting && expert_engine_uses_store(&request) && progress[slot.id].looked_up != request.id;
    }

    prompt_outline outline_of_held(const slot_view & slot) const {
        const std::string setting = server_setting + setting_of_request(*slot.task, slot.prompt.lora);
        return { setting, ids_of(slot.prompt.tokens), spans_of(parts_of(slot), window), opening_of(*slot.task) };
    }

    // `next` is the task that is about to start, if there is one.
    void save(const slot_view & slot, save_occasion occasion, const server_task * next) {
        if (holds_text_of_its_task(slot)) {
            const prompt_outline held = outline_of_held(slot);
            prompt_outline       request;
            if (next != nullptr) {
                request          = { held.setting, ids_of(next->tokens), {} };
                occasion.request = &request;
            }
            const auto write = [&slot](byte_sink & sink) {
                write_slot(parts_of(slot), sink);
            };
            progress[slot.id].last_stored = { "", held.tokens, {}, held.opening };
            if (!store.save(held, occasion, write)) {
                return;
            }
        }
        progress[slot.id].saved = slot.task->id;
    }

    void save_all(const save_occasion & occasion, const server_task * next = nullptr) {
        const bool is_closing = occasion.kind == EXPERT_ARENA_BEFORE_CLOSING;
        for (size_t index = 0; index < progress.size(); ++index) {
            const slot_view slot       = view_of(index);
            const bool      is_at_rest = slot.is_idle || (is_closing && slot.is_generating);
            if (is_at_rest && is_unsaved(slot)) {
                save(slot, occasion, next);
            }
        }
    }

    void forgo_running_tasks() {
        for (size_t index = 0; index < progress.size(); ++index) {
            const slot_view slot = view_of(index);
            if (!slot.is_idle && slot.task != nullptr) {
                progress[index].saved = slot.task->id;
            }
        }
    }

    // It is asked before the slot is cleared, so that a state that cannot be used does not cost the one that is there.
    void check_room_for(const slot_view & slot, size_t tokens) const {
        if (tokens > size_t(slot.most_tokens)) {
            throw std::runtime_error("it is longer than a slot's context");
        }
        for (size_t index = 0; has_shared_cells && index < progress.size(); ++index) {
            tokens += index != size_t(slot.id) ? view_of(index).prompt.tokens.size() : 0;
        }
        if (tokens > llama_n_ctx(slot.target)) {
            throw std::runtime_error("other requests have the context that it needs");
        }
    }

    void restore(const slot_view & slot) {
        const std::vector<int32_t> & asked = sought.request.tokens;

        const auto read = [&](const std::vector<int32_t> & tokens, const byte_source & source) {
            check_room_for(slot, tokens.size());
            const auto parting = std::mismatch(tokens.begin(), tokens.end(), asked.begin(), asked.end());

            restore_limits limits;
            limits.shared_tokens      = parting.first - tokens.begin();
            limits.checkpoints        = std::max(most_checkpoints, 0);
            limits.needs_masked_cells = has_full_window;
            limits.make_room          = [this](size_t bytes, size_t count) {
                return owner.states.make_room(bytes, count);
            };
            byte_source until_a_stop;
            until_a_stop.fill = [&](void * bytes, size_t count) {
                if (owner.is_stopping) {
                    throw std::runtime_error("the server is stopping");
                }
                source.fill(bytes, count);
            };
            read_slot(parts_of(slot), tokens, limits, until_a_stop);
            progress[slot.id].last_stored = { "", tokens, {}, 0 };
        };
        store.restore(sought.request, sought.held, read);
    }

    // Returns whether the slot's look-up has ended.
    bool look_up(const slot_view & slot) {
        const bool are_others_running =
            has_slot([this](const slot_view & other) { return !other.is_idle && !awaits_lookup(other); });
        if (sought.task == slot.task->id) {
            return store.await_lookup(are_others_running ? 0 : idle_wait_ms);
        }
        sought.task    = slot.task->id;
        sought.held    = outline_of_held(slot);
        sought.request = { sought.held.setting, ids_of(slot.task->tokens), {} };
        store.look_ahead(sought.request, sought.held, are_others_running);
        return store.await_lookup(first_wait_ms);
    }

    bool is_sought(const slot_view & slot) const { return awaits_lookup(slot) && slot.task->id == sought.task; }

    // The store has one look-up at a time, so other slots that start wait their turn.
    void restore_all() {
        if (sought.task != no_task && !has_slot([this](const slot_view & slot) { return is_sought(slot); })) {
            // Its request has been cancelled.
            store.stop_looking();
            sought = {};
        }
        for (size_t index = 0; index < progress.size(); ++index) {
            const slot_view slot    = view_of(index);
            const bool      may_ask = sought.task == no_task ? awaits_lookup(slot) : is_sought(slot);
            if (may_ask && look_up(slot)) {
                restore(slot);
                progress[index].looked_up = slot.task->id;
                sought                    = {};
            }
        }
    }

    std::string erase(const slot_view & slot) {
        slot_progress & done = progress[slot.id];
        done.begun           = no_task;
        if (!slot.prompt.tokens.empty()) {
            done.last_stored = { "", ids_of(slot.prompt.tokens), {}, 0 };
        }
        const std::string failure = done.last_stored.tokens.empty() ? "" : store.erase(done.last_stored);
        if (failure.empty()) {
            done.last_stored = {};
        }
        return failure;
    }
};

prompt_keeper::prompt_keeper(saved_states & in_memory) : states(in_memory) {}

prompt_keeper::~prompt_keeper() = default;

bool prompt_keeper::open(const common_params & params, bool is_waking) {
    if (!options().keeps_prompts) {
        return true;
    }
    try {
        kept = std::make_unique<open_store>(params, *this);
        return true;
    } catch (const std::exception & error) {
        LOG_ERR("expert cache: --expert-cache-prompts: %s\n", error.what());
        // A server ends its process if it fails to wake.
        return is_waking;
    }
}

void prompt_keeper::attach_slots(size_t                           count,
                                 std::function<slot_view(size_t)> view_of,
                                 const common_params &            params,
                                 int32_t                          window) {
    if (!kept || count == 0) {
        return;
    }
    const slot_view first = view_of(0);
    if (llama_get_memory(first.target) == nullptr) {
        kept.reset();
        return;
    }
    kept->view_of          = std::move(view_of);
    kept->server_setting   = setting_of_server(params, first.target, first.draft);
    kept->window           = window;
    kept->most_checkpoints = params.n_ctx_checkpoints;
    kept->has_full_window  = params.swa_full;
    kept->has_shared_cells = params.kv_unified;
    kept->progress.resize(count);
}

void prompt_keeper::before_task(const server_task & task, int32_t taken) {
    if (!kept) {
        return;
    }
    save_occasion occasion;
    occasion.kind = kept->is_busy() ? EXPERT_ARENA_WHILE_BUSY : EXPERT_ARENA_BEFORE_REQUEST;
    kept->save_all(occasion, &task);
    // The prompt cache may now give it any earlier request's state, and the task may yet fail to start.
    note_replaced(taken);
}

void prompt_keeper::before_step(server_queue & queue) {
    if (!kept) {
        return;
    }
    kept->restore_all();
    if (kept->is_busy() || !kept->has_slot([this](const slot_view & slot) { return kept->is_unsaved(slot); })) {
        return;
    }
    save_occasion occasion;
    occasion.kind           = EXPERT_ARENA_WHILE_IDLE;
    occasion.has_other_work = [this] {
        return has_waiting_task || is_stopping;
    };
    has_waiting_task = false;
    // Meanwhile the queue answers /slots and /metrics, and tells of any other task.
    queue.yield_to_queue([&] { kept->save_all(occasion); });
}

bool prompt_keeper::is_waiting(int32_t slot) const {
    return kept && kept->awaits_lookup(kept->view_of(slot));
}

void prompt_keeper::note_prompt_begun(int32_t slot) {
    if (kept) {
        kept->progress[slot].begun = kept->view_of(slot).task->id;
    }
}

void prompt_keeper::note_replaced(int32_t slot) {
    if (kept) {
        kept->progress[slot].begun = no_task;
    }
}

std::string prompt_keeper::erase(int32_t slot) {
    return kept ? kept->erase(kept->view_of(slot)) : "";
}

void prompt_keeper::before_abort() {
    if (kept) {
        kept->forgo_running_tasks();
    }
}

void prompt_keeper::close() {
    if (!kept) {
        return;
    }
    save_occasion occasion;
    occasion.kind = EXPERT_ARENA_BEFORE_CLOSING;
    kept->save_all(occasion);
    kept.reset();
}

}  // namespace expert_cache
