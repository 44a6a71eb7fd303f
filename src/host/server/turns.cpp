#include "server/turns.h"

#include "base/library.h"
#include "common.h"
#include "server/saved-states.h"

namespace expert_cache {

// It is kept, so that a step does not allocate.
struct turns::listing {
    std::vector<expert_engine_turn> all;
};

turns::turns(saved_states & saved) : memory(saved), requests(std::make_unique<listing>()) {}

turns::~turns() = default;

void turns::attach(const common_params & params,
                   llama_context *       target,
                   llama_context *       draft,
                   std::function<bool()> purge) {
    const bool has_cells   = llama_get_memory(target) != nullptr && !llama_model_is_recurrent(llama_get_model(target));
    const bool shares_them = options().is_enabled && params.kv_unified && has_cells;
    target_context         = shares_them ? target : nullptr;
    draft_context          = draft;
    purge_idle_slot        = std::move(purge);
    most_tokens_in_a_step  = std::max<int32_t>(params.n_outputs_max_per_seq, 1);
    waiting.clear();
}

void turns::begin() {
    requests->all.clear();
}

void turns::add(int32_t request, llama_seq_id slot, uint64_t tokens, bool can_wait) {
    requests->all.push_back({ request, slot, tokens + most_tokens_in_a_step, can_wait, false });
}

// A stored prompt may be restored into a slot that already waits, so this looks again at each step.
void turns::move_out(llama_context * ctx, llama_seq_id slot, std::vector<uint8_t> & state) {
    if (ctx == nullptr || llama_memory_seq_pos_max(llama_get_memory(ctx), slot) < 0) {
        return;
    }
    const size_t bytes = llama_state_seq_get_size(ctx, slot);
    memory.make_room(bytes, 0);
    state.resize(bytes);
    // A state that is cut short is refused when it is brought back.
    state.resize(std::max<size_t>(llama_state_seq_get_data(ctx, state.data(), bytes, slot), 1));
    llama_memory_seq_rm(llama_get_memory(ctx), slot, -1, -1);
}

bool turns::bring_back(llama_context * ctx, llama_seq_id slot, const std::vector<uint8_t> & state) {
    if (state.empty() || llama_memory_seq_pos_max(llama_get_memory(ctx), slot) >= 0) {
        return true;
    }
    while (llama_state_seq_set_data(ctx, state.data(), state.size(), slot) == 0) {
        if (!purge_idle_slot()) {
            return false;
        }
    }
    return true;
}

std::vector<llama_seq_id> turns::decide() {
    std::vector<llama_seq_id> lost;
    if (target_context == nullptr) {
        return lost;
    }
    expert_engine_decide_turns(requests->all.data(), requests->all.size(), llama_n_ctx(target_context));
    for (const expert_engine_turn & turn : requests->all) {
        if (turn.must_wait) {
            moved_state & state = waiting[turn.slot];
            move_out(target_context, turn.slot, state.target);
            move_out(draft_context, turn.slot, state.draft);
        }
    }
    for (const expert_engine_turn & turn : requests->all) {
        if (turn.must_wait || !is_waiting(turn.slot)) {
            continue;
        }
        const moved_state & state = waiting[turn.slot];
        if (bring_back(target_context, turn.slot, state.target) && bring_back(draft_context, turn.slot, state.draft)) {
            waiting.erase(turn.slot);
        } else {
            lost.push_back(turn.slot);
        }
    }
    return lost;
}

}  // namespace expert_cache
