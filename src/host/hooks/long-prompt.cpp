#include "hooks/long-prompt.h"

#include "hooks/backlog.h"

#include <utility>

namespace expert_cache {
namespace {

constexpr int32_t cancelled_result   = 2;
constexpr int64_t report_interval_ms = 500;

}  // namespace

long_prompt::long_prompt() : owner(std::make_unique<prompt_owner>()) {}

long_prompt::~long_prompt() = default;

void long_prompt::begin_batch(lone_batch batch) {
    if (batch.task < 0) {
        return;
    }
    const expert_engine_lone_batch facts = { cancels_in_a_row, batch.has_more_text, owner->has_had_pass,
                                             has_waiting_task };

    owner->has_next_batch = expert_engine_waits_for_next(&facts);
    owner->tokens_left    = batch.tokens_left;
    owner->hidden_states  = batch.hidden_states;
    owner->is_cancelled   = is_stopping.load();
    owner->on_progress    = [this, report = std::move(batch.on_progress)](llama_pos position) {
        const int64_t now_ms = ggml_time_ms();
        if (now_ms - last_report_ms >= report_interval_ms) {
            last_report_ms = now_ms;
            report(position);
        }
    };
    sequence                        = batch.sequence;
    has_more_text                   = batch.has_more_text;
    current_task                    = expert_engine_may_be_cancelled(&facts) ? batch.task : -1;
    backlog::of_this_thread().owner = owner.get();
}

int32_t long_prompt::end_batch(int32_t result) {
    backlog &  deferred = backlog::of_this_thread();
    const bool was_lone = deferred.owner != nullptr;
    if (result != 0) {
        // The server may now retry with a smaller batch, and needs the earlier ones.
        deferred.compute();
        const int32_t own_result = decode_result(deferred.report());
        result                   = own_result != 0 ? own_result : result;
    }
    deferred.owner   = nullptr;
    current_task     = -1;
    needs_next_batch = !deferred.is_empty();
    if (was_lone) {
        const expert_engine_lone_batch facts = { cancels_in_a_row, has_more_text, false, false };
        cancels_in_a_row                     = expert_engine_cancels_after(&facts, result == cancelled_result);
    }
    return result;
}

bool long_prompt::is_deferred() const {
    return !backlog::of_this_thread().is_empty();
}

llama_pos long_prompt::first_lost_position() const {
    return owner->first_lost_position;
}

bool long_prompt::take_next_batch() {
    return std::exchange(needs_next_batch, false);
}

llama_seq_id long_prompt::abandon() {
    owner->has_had_pass = false;
    has_waiting_task    = false;

    backlog & deferred = backlog::of_this_thread();
    deferred.owner     = nullptr;
    deferred.checkpoint.reset();
    deferred.abandon();
    return deferred.report() == GGML_STATUS_SUCCESS ? -1 : sequence;
}

void long_prompt::begin_checkpoint(std::shared_ptr<void> checkpoint) {
    backlog::of_this_thread().checkpoint = std::move(checkpoint);
}

void long_prompt::end_checkpoint() {
    backlog::of_this_thread().checkpoint.reset();
}

void long_prompt::cancel(int task) {
    if (task == current_task) {
        owner->is_cancelled = true;
    }
}

void long_prompt::cancel_all() {
    is_stopping         = true;
    owner->is_cancelled = true;
}

void long_prompt::note_waiting_task() {
    has_waiting_task = true;
}

}  // namespace expert_cache
