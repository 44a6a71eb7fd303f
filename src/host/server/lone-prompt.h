// A server's side of a prompt that has its batches to itself. These are templates, as server_slot is private to the
// server's own file.
#pragma once

#include "../hooks/long-prompt.h"

#include <algorithm>

namespace expert_cache {

// Describes the batch if it is all of one prompt, and no other slot is busy. `report` is given the slot.
template <typename batch_type, typename slot_list, typename reporter>
lone_batch describe_batch(const batch_type & batch, const slot_list & slots, long_prompt & prompt, reporter report) {
    auto *     slot = batch.slot_batched;
    const auto busy = std::count_if(slots.begin(), slots.end(), [](const auto & any) { return any.is_processing(); });
    if (slot == nullptr || busy != 1 || !slot->is_processing() || batch.view.size() != batch.size()) {
        return {};
    }
    using task_type = decltype(slot->task->type);
    using state     = decltype(slot->state);

    const auto type = slot->task->type;
    const bool is_completion =
        type == task_type::SERVER_TASK_TYPE_COMPLETION || type == task_type::SERVER_TASK_TYPE_INFILL;
    const bool has_more = slot->state == state::SLOT_STATE_PROCESSING_PROMPT;
    if (!is_completion || !(has_more || slot->state == state::SLOT_STATE_DONE_PROMPT)) {
        return {};
    }
    lone_batch lone;
    lone.task          = slot->task->id;
    lone.sequence      = slot->id;
    lone.has_more_text = has_more && slot->task->tokens[slot->prompt.n_tokens()] != LLAMA_TOKEN_NULL;
    lone.tokens_left   = slot->task->n_tokens() - slot->prompt.n_tokens();
    lone.on_progress   = [slot, &prompt, report](llama_pos position) {
        if (slot->task->params.stream && slot->task->params.return_progress) {
            prompt.reported_position = position;
            report(*slot);
            prompt.reported_position = -1;
        }
    };
    return lone;
}

// After a cancel in mid-pass, the slot keeps what it had before the pass, or else its last checkpoint.
template <typename slot_type> void roll_back(slot_type & slot, llama_pos first_lost, bool can_cut, bool has_window) {
    int64_t kept        = slot.prompt.tokens.size_up_to_pos(first_lost);
    auto &  checkpoints = slot.prompt.checkpoints;
    checkpoints.remove_if([&](const auto & checkpoint) {
        return checkpoint->n_tokens > kept && (checkpoint->id_task == slot.task->id || !can_cut);
    });
    if (has_window || !can_cut) {
        const bool is_restored = !checkpoints.empty() && checkpoints.back()->load_tgt(
                                                             slot.ctx_tgt, slot.id, LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY);
        kept                   = is_restored ? std::min(kept, checkpoints.back()->n_tokens) : 0;
    }
    // A draft has seen the lost tokens, and may have no way back.
    if (kept == 0 || first_lost == 0 || slot.ctx_dft != nullptr) {
        slot.prompt_clear();
    } else {
        slot.prompt.tokens.keep_first(kept);
        slot.mem.seq_rm(slot.id, slot.prompt.tokens.pos_next(), -1);
    }
    slot.i_batch = -1;
    slot.release();
}

}  // namespace expert_cache
