#include "hooks/backlog.h"

#include "base/failure-record.h"
#include "compute/scheduler.h"
#include "compute/session.h"
#include "hooks/step.h"
#include "src/llama-batch.h"
#include "src/llama-context.h"
#include "src/llama-memory.h"

#include <algorithm>
#include <utility>

namespace expert_cache {

backlog & backlog::of_this_thread() {
    // Thread-local: llama_context has no field for it, and ggml frees a buffer without naming a context.
    thread_local backlog instance;
    return instance;
}

void backlog::add(llama_context & ctx, const llama_ubatch & ubatch, std::unique_ptr<micro_batch> batch) {
    if (is_empty()) {
        context = &ctx;
        waiting = std::make_unique<pass>();
        // A larger graph makes the scheduler replace the compute buffers that the recorded ones point into.
        before_freeing_buffers([] { of_this_thread().compute(); });
    }
    for (uint32_t token = 0; token < ubatch.n_tokens; ++token) {
        for (int32_t index = 0; index < ubatch.n_seq_id[token]; ++index) {
            llama_pos & first =
                first_positions.try_emplace(ubatch.seq_id[token][index], ubatch.pos[token]).first->second;
            first = std::min(first, ubatch.pos[token]);
        }
    }
    waiting->add(std::move(batch));
}

bool backlog::can_wait() const {
    if (is_empty() || owner == nullptr || !owner->has_next_batch) {
        return false;
    }
    // Hidden states are handed on only between passes, so those that end in mid-batch would let them pile up.
    const uint64_t next_tokens = std::min<uint64_t>(owner->tokens_left, context->n_batch());
    if (owner->hidden_states != nullptr && !waiting->has_room_for(next_tokens)) {
        return false;
    }
    return expert_engine_has_time_for_more(waiting->tokens(), owner->tokens_left, context->n_threads_batch());
}

void backlog::compute() {
    if (is_empty()) {
        return;
    }
    before_freeing_buffers(nullptr);
    const std::unique_ptr<pass> taken = std::move(waiting);
    // Destructors come here too, and an exception that left one would end the process.
    try {
        outcome = compute(*taken);
    } catch (const std::exception & error) {
        record_failure(std::string("stage pass, cause: ") + error.what());
        outcome = GGML_STATUS_FAILED;
    }
    if (owner != nullptr) {
        owner->has_had_pass = true;
    }
    if (!has_failed()) {
        first_positions.clear();
        context = nullptr;
    }
}

ggml_status backlog::compute(pass & taken) {
    ggml_backend_sched_synchronize(context->get_sched());
    step      whole(context->get_model(), taken.most_tokens_in_a_batch());
    session * experts = active_session();
    if (experts == nullptr || !whole.can_run()) {
        return GGML_STATUS_FAILED;
    }
    const ggml_status status = taken.compute(*experts, [&](double done) { return observe(done * taken.tokens()); });
    return whole.finish() ? status : GGML_STATUS_FAILED;
}

bool backlog::observe(uint64_t tokens_done) {
    if (owner == nullptr) {
        return true;
    }
    owner->on_progress(first_positions.begin()->second + tokens_done);
    return !owner->is_cancelled;
}

void backlog::abandon() {
    if (!is_empty()) {
        before_freeing_buffers(nullptr);
        waiting.reset();
        outcome = GGML_STATUS_FAILED;
    }
}

ggml_status backlog::report() {
    if (!has_failed()) {
        return GGML_STATUS_SUCCESS;
    }
    if (outcome == GGML_STATUS_ABORTED && owner != nullptr) {
        owner->first_lost_position = first_positions.begin()->second;
    } else {
        remove_lost_tokens();
    }
    first_positions.clear();
    context = nullptr;
    return std::exchange(outcome, GGML_STATUS_SUCCESS);
}

// A recurrent state cannot go back, and its snapshots are of layers that stopped at different tokens.
void backlog::remove_lost_tokens() {
    llama_memory_t memory        = context->get_memory();
    const bool     has_snapshots = context->get_cparams().n_rs_seq > 0;
    for (const auto & [sequence, position] : first_positions) {
        const bool is_removed = !has_snapshots && memory->seq_rm(sequence, position, -1);
        if (!is_removed) {
            memory->seq_rm(sequence, -1, -1);
        }
    }
}

int32_t decode_result(ggml_status status) {
    switch (status) {
        case GGML_STATUS_SUCCESS:
            return 0;
        case GGML_STATUS_ABORTED:
            return 2;
        case GGML_STATUS_ALLOC_FAILED:
            return -2;
        default:
            return -3;
    }
}

}  // namespace expert_cache
