#include "server/prompt-keeper.h"

#include "base/settings.h"
#include "log.h"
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

// The last task for which a slot has been through each step.
struct slot_progress {
    int looked_up = no_task;
    int saved     = no_task;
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

// An activated adapter changes only the end of a prompt, so such a state is not that of one set of adapters.
bool takes_part(const slot_view & slot) {
    const server_task * task = slot.task;
    if (task == nullptr || task->is_child() || !task->params.cache_prompt) {
        return false;
    }
    const bool is_text = task->type == SERVER_TASK_TYPE_COMPLETION || task->type == SERVER_TASK_TYPE_INFILL;
    return is_text && !lora_all_alora(slot.prompt.lora);
}

// Not so once the slot has been cleared, shifted or given another state, or if a failure has left it part-way.
bool holds_text_of_its_task(const slot_view & slot) {
    const server_tokens & held  = slot.prompt.tokens;
    const server_tokens & asked = slot.task->tokens;
    if (held.empty() || held.get_text_tokens().size() != held.size()) {
        return false;
    }
    const llama_pos last = llama_memory_seq_pos_max(llama_get_memory(slot.target), slot.id);
    return size_t(last + 1) == held.size() && held.get_common_prefix(asked) == std::min(held.size(), asked.size());
}

}  // namespace

struct prompt_keeper::open_store {
    explicit open_store(const common_params & params) : store(files_behind_state(params)) {}

    prompt_store store;

    // These are empty until the slots are attached.
    std::function<slot_view(size_t)> view_of;
    std::vector<slot_progress>       progress;
    std::string                      server_setting;
    int32_t                          window           = 0;
    int32_t                          most_checkpoints = 0;
    bool                             has_full_window  = false;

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
        return takes_part(slot) && progress[slot.id].saved != slot.task->id;
    }

    prompt_outline outline_of_held(const slot_view & slot) const {
        const std::string setting = server_setting + setting_of_request(*slot.task, slot.prompt.lora);
        return { setting, ids_of(slot.prompt.tokens), spans_of(parts_of(slot), window) };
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

    void restore(const slot_view & slot) {
        const prompt_outline held    = outline_of_held(slot);
        const prompt_outline request = { held.setting, ids_of(slot.task->tokens), {} };

        const auto read = [&](const std::vector<int32_t> & tokens, const byte_source & source) {
            if (tokens.size() > size_t(slot.most_tokens)) {
                throw std::runtime_error("it is longer than a slot's context");
            }
            const auto parting =
                std::mismatch(tokens.begin(), tokens.end(), request.tokens.begin(), request.tokens.end());

            restore_limits limits;
            limits.shared_tokens      = parting.first - tokens.begin();
            limits.checkpoints        = std::max(most_checkpoints, 0);
            limits.needs_masked_cells = has_full_window;
            read_slot(parts_of(slot), tokens, limits, source);
        };
        store.restore(request, held, read);
    }

    void restore_all() {
        for (size_t index = 0; index < progress.size(); ++index) {
            const slot_view slot = view_of(index);
            if (slot.is_starting && takes_part(slot) && progress[index].looked_up != slot.task->id) {
                progress[index].looked_up = slot.task->id;
                restore(slot);
            }
        }
    }
};

prompt_keeper::prompt_keeper()  = default;
prompt_keeper::~prompt_keeper() = default;

bool prompt_keeper::open(const common_params & params, bool is_waking) {
    if (!options().enabled || options().prompts_directory.empty()) {
        return true;
    }
    try {
        kept = std::make_unique<open_store>(params);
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
    kept->progress.resize(count);
}

void prompt_keeper::before_task(const server_task & task) {
    if (!kept) {
        return;
    }
    save_occasion occasion;
    occasion.kind = kept->is_busy() ? EXPERT_ARENA_WHILE_BUSY : EXPERT_ARENA_BEFORE_REQUEST;
    kept->save_all(occasion, &task);
}

void prompt_keeper::before_step(server_queue & queue) {
    if (!kept) {
        return;
    }
    if (kept->is_busy()) {
        kept->restore_all();
        return;
    }
    if (!kept->has_slot([this](const slot_view & slot) { return kept->is_unsaved(slot); })) {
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
