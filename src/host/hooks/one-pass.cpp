#include "hooks/one-pass.h"

#include "base/library.h"
#include "base/logging.h"
#include "hooks/backlog.h"
#include "hooks/step.h"
#include "load/model-cache.h"
#include "prompt/hidden-states.h"
#include "src/llama-batch.h"
#include "src/llama-context.h"

#include <algorithm>
#include <cstring>

namespace expert_cache {
namespace {

// Thread-local: process_ubatch() has no parameter for the batch that it is a part of.
thread_local batch_scope * current_batch = nullptr;

void explain_stock_order(const std::string & reason) {
    log_info_once("prompts go through the model one micro-batch at a time, as " + reason);
}

// Null if there is none.
const char * obstacle_in(const llama_cparams & settings, const model_cache & cache, bool has_samplers) {
    const std::vector<bool> & layer_inputs = settings.embeddings_layer_inp;

    const bool gives_layer_inputs = std::find(layer_inputs.begin(), layer_inputs.end(), true) != layer_inputs.end();
    if (settings.embeddings || gives_layer_inputs) {
        return "each one's hidden states are read, for embeddings or an EAGLE or DFlash draft";
    }
    if (has_samplers) {
        return "sampling is part of the graph";
    }
    if (settings.cb_eval != nullptr) {
        return "a callback watches each graph";
    }
    if (settings.pipeline_parallel) {
        return "they are pipelined over several devices";
    }
    if (!cache.fronts.empty()) {
        return "FRONT weights are rolled";
    }
    return nullptr;
}

bool has_next_batch() {
    const prompt_owner * owner = backlog::of_this_thread().owner;
    return owner != nullptr && owner->has_next_batch;
}

// Null if the graph must be computed in stock's order.
std::unique_ptr<micro_batch> record(llama_context & ctx, uint32_t tokens) {
    try {
        return std::make_unique<micro_batch>(ctx, tokens);
    } catch (const order_obstacle & obstacle) {
        explain_stock_order(obstacle.what());
        return nullptr;
    }
}

bool is_worth_a_pass(const micro_batch & batch) {
    const uint32_t verdict = judge_pair(batch);
    if (verdict == EXPERT_ARENA_PASS_TOO_LARGE) {
        explain_stock_order("an arena has no room for a whole layer and what they would carry");
    }
    return verdict == EXPERT_ARENA_PASS_FITS;
}

}  // namespace

batch_scope::batch_scope(llama_context & ctx, uint32_t tokens, bool has_samplers) : context(ctx), tokens_left(tokens) {
    backlog &  deferred      = backlog::of_this_thread();
    const bool is_long       = tokens > ctx.n_ubatch() || has_next_batch() || !deferred.is_empty();
    // It has one layer, which a pass would not help.
    const bool is_draft_head = ctx.get_cparams().ctx_type == LLAMA_CONTEXT_TYPE_MTP;
    if (!is_long || is_draft_head || !options().one_pass || is_in_dry_run() || !deferred.is_open_to(ctx)) {
        return;
    }
    const auto cache = cache_of(ctx.get_model());
    if (!cache) {
        return;
    }
    if (const char * obstacle = obstacle_in(ctx.get_cparams(), *cache, has_samplers)) {
        explain_stock_order(obstacle);
        compute_deferred(ctx);
        return;
    }
    if (cache->has_started()) {
        current_batch = this;
    }
}

// If a micro-batch fails, llama.cpp promises that those before it are in the cache.
batch_scope::~batch_scope() {
    current_batch = nullptr;
    finish();
}

int32_t batch_scope::finish() {
    backlog & deferred = backlog::of_this_thread();
    if (!deferred.is_for(context)) {
        return 0;
    }
    if (!deferred.can_wait()) {
        deferred.compute();
    }
    return decode_result(deferred.report());
}

deferral::deferral(llama_context & ctx, const llama_ubatch & batch, uint32_t outputs) : context(ctx), ubatch(batch) {
    backlog & deferred = backlog::of_this_thread();
    if (current_batch == nullptr || deferred.has_failed()) {
        return;
    }
    current_batch->tokens_left -= batch.n_tokens;
    ends_pass = expert_engine_ends_pass(outputs, current_batch->tokens_left, has_next_batch());
    if (ends_pass && deferred.is_empty()) {
        return;
    }
    recorded = record(ctx, batch.n_tokens);
    if (recorded && !deferred.is_empty() && deferred.can_add(*recorded)) {
        return;
    }
    deferred.compute();
    const bool starts_pass = recorded && !ends_pass && is_worth_a_pass(*recorded);
    if (!starts_pass) {
        recorded.reset();
    }
}

deferral::~deferral() = default;

bool deferral::take(ggml_status & status) {
    backlog &  deferred   = backlog::of_this_thread();
    const bool has_failed = deferred.is_for(context) && deferred.has_failed();
    if (!recorded && !has_failed) {
        return false;
    }
    if (!has_failed) {
        recorded->keep_inputs();
        deferred.add(context, ubatch, std::move(recorded));
    }
    if (ends_pass) {
        deferred.compute();
    }
    status = deferred.report();
    return true;
}

void note_hidden_states(llama_context & ctx, const ggml_tensor * states, size_t first_token, float * own_rows) {
    backlog &    deferred = backlog::of_this_thread();
    const bool   is_kept  = deferred.owner != nullptr && deferred.owner->hidden_states != nullptr;
    float *      rows     = is_kept ? deferred.owner->hidden_states : own_rows;
    const size_t width    = hidden_width(ctx);
    if (states == nullptr || rows == nullptr || width == 0) {
        return;
    }
    float * place = rows + first_token * width;
    if (deferred.is_for(ctx) && !deferred.is_empty()) {
        deferred.last().keep_hidden_states(states, place);
    } else if (is_kept) {
        ggml_backend_sched_synchronize(ctx.get_sched());
        ggml_backend_tensor_get(states, place, 0, ggml_nbytes(states));
    }
}

void compute_deferred(const llama_context & ctx) {
    backlog & deferred = backlog::of_this_thread();
    if (deferred.is_for(ctx) && !defers_state_reads()) {
        deferred.compute();
    }
}

bool defers_state_reads() {
    const backlog & deferred = backlog::of_this_thread();
    return deferred.checkpoint != nullptr && !deferred.is_empty();
}

void defer_state_read(ggml_tensor * tensor, size_t offset, size_t bytes, void * destination) {
    // Until it is touched, the OS would count this memory as free, and the next checkpoint would be promised it too.
    std::memset(destination, 0, bytes);
    backlog::of_this_thread().add_read({ tensor, offset, bytes, destination });
}

}  // namespace expert_cache
