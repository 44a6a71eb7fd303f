#include "hooks/step.h"

#include "base/failure-record.h"
#include "base/library.h"
#include "compute/session.h"
#include "hooks/failures.h"
#include "load/model-cache.h"
#include "src/llama-batch.h"

namespace expert_cache {
namespace {

// Thread-local: llama_process() lies between the tool and the step, and has no parameter for this.
thread_local bool is_dry_run = false;

// Null on failure, which it records.
std::unique_ptr<session> take_session(model_cache & cache) {
    try {
        std::unique_ptr<session> taken = cache.take_session();
        forget_last_failure();
        return taken;
    } catch (const memory_shortage & error) {
        record_failure(error.what(), failure_kind::memory_shortage);
        return nullptr;
    } catch (const std::exception & error) {
        record_failure(error.what());
        return nullptr;
    }
}

bool has_succeeded(expert_arena_status status) {
    if (status != EXPERT_ARENA_OK) {
        const bool is_shortage = status == EXPERT_ARENA_OUT_OF_MEMORY;
        record_failure(expert_arena_last_error(), is_shortage ? failure_kind::memory_shortage : failure_kind::fault);
    }
    return status == EXPERT_ARENA_OK;
}

}  // namespace

dry_run_scope::dry_run_scope() {
    is_dry_run = true;
}

dry_run_scope::~dry_run_scope() {
    is_dry_run = false;
}

bool is_in_dry_run() {
    return is_dry_run;
}

step::step(const llama_model & model, const llama_ubatch & batch, uint32_t outputs) : step(model, batch.n_tokens) {
    if (outputs >= batch.n_tokens) {
        generated = &batch;
    }
    if (experts) {
        experts->is_decode = generated != nullptr && batch.n_tokens <= options().longest_decode_batch;
        if (experts->is_decode && batch.n_tokens > 1 && batch.n_seqs_unq == 1) {
            expert_engine_step_checks_draft();
        }
    }
}

step::step(const llama_model & model, uint32_t tokens) : cache(cache_of(model)) {
    if (!cache) {
        return;
    }
    if (!is_dry_run) {
        experts = take_session(*cache);
    }
    active_session() = experts.get();
    expert_engine_begin_step(experts ? experts->stream : nullptr, tokens);
}

step::~step() {
    finish();
}

bool step::can_run() const {
    return !cache || has_succeeded(expert_engine_check_step());
}

bool step::finish() {
    if (!cache) {
        return true;
    }
    active_session() = nullptr;
    if (!experts) {
        expert_engine_end_step(0, nullptr, nullptr);
        // The experts counted as zero, which only a dry run can accept.
        return is_dry_run;
    }
    experts->settle_devices();
    experts->is_decode             = false;
    const llama_ubatch   none      = {};
    const llama_ubatch & traced    = generated != nullptr ? *generated : none;
    const bool           succeeded = has_succeeded(expert_engine_end_step(traced.n_tokens, traced.seq_id, traced.pos));
    cache->return_session(std::move(experts));
    return succeeded && !has_lost_device();
}

}  // namespace expert_cache
