#include "hooks/step.h"

#include "base/failure-record.h"
#include "base/library.h"
#include "compute/active-session.h"
#include "compute/fast-promise.h"
#include "compute/kernels.h"
#include "hooks/failures.h"
#include "load/target.h"
#include "src/llama-batch.h"

#include <algorithm>

namespace expert_cache {
namespace {

// Thread-local: llama_process() lies between the tool and the step, and has no parameter for this.
thread_local bool is_dry_run = false;

// Null on failure, which it records.
std::unique_ptr<session> take_session(model_cache & cache) {
    try {
        std::unique_ptr<session> taken = cache.take_session();
        taken->kernel_mode             = kernel_mode();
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

// Tables that are read by row have no checksums, so any write to the model's files counts against them.
bool can_trust_tables(const model_cache & cache) {
    if (cache.table_bytes != 0 && cache.check_files() != EXPERT_ARENA_OK) {
        record_failure(std::string("stage lookup, cause: ") + expert_arena_last_error());
        return false;
    }
    return true;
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
}

step::step(const llama_model & model, uint32_t tokens) : cache(cache_of(model)) {
    if (!cache) {
        return;
    }
    if (!is_dry_run) {
        experts = take_session(*cache);
    }
    if (experts) {
        cache->buffers.before_batch(tokens);
    }
    enter_graph(experts.get());
}

step::~step() {
    finish();
}

bool step::can_run() const {
    if (!cache) {
        return true;
    }
    const std::string refusal = lasting_refusal_of_varying();
    if (!refusal.empty()) {
        record_failure(refusal);
        return false;
    }
    // Reading a mapped table past the end of a truncated file would kill the process.
    return can_trust_tables(*cache);
}

void step::hold_trace() {
    const size_t lines = experts->hold_trace();
    for (size_t line = 0; line < lines; ++line) {
        const size_t token = std::min<size_t>(line, generated->n_tokens - 1);
        cache->drafts.add(generated->seq_id[token][0], generated->pos[token]);
    }
}

bool step::finish() {
    if (!cache) {
        return true;
    }
    leave_graph();
    if (!experts) {
        // The experts counted as zero, which only a dry run can accept.
        return is_dry_run;
    }
    if (generated != nullptr && cache->drafts.is_holding()) {
        hold_trace();
    }
    const bool succeeded = experts->end_step(generated != nullptr ? batch_kind::generated : batch_kind::prompt);
    cache->return_session(std::move(experts));
    if (!succeeded) {
        return false;
    }
    return !has_lost_device() && can_trust_tables(*cache);
}

}  // namespace expert_cache
