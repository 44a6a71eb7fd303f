// The micro-batches that llama.cpp takes to be computed, and that still wait for their pass.
#pragma once

#include "llama.h"
#include "prompt/pass.h"

#include <atomic>
#include <functional>
#include <map>
#include <memory>

struct llama_ubatch;

namespace expert_cache {

// A server's side of a batch that holds one prompt alone.
struct prompt_owner {
    bool                           has_next_batch = false;
    uint64_t                       tokens_left    = 0;        // after this batch
    float *                        hidden_states  = nullptr;  // for this batch's, if they must outlast it
    std::atomic<bool>              is_cancelled{ false };
    std::function<void(llama_pos)> on_progress;

    bool      has_had_pass        = false;
    llama_pos first_lost_position = 0;  // after a cancel, which leaves the cache for the owner to mend
};

class backlog {
  public:
    static backlog & of_this_thread();

    bool is_empty() const { return waiting == nullptr; }

    // Whether it has this context's work, or a failure of that work that has not been reported.
    bool is_for(const llama_context & ctx) const { return context == &ctx; }

    bool is_open_to(const llama_context & ctx) const { return context == nullptr || is_for(ctx); }

    bool has_failed() const { return outcome != GGML_STATUS_SUCCESS; }

    bool can_add(const micro_batch & batch) const { return waiting->can_add(batch); }

    void add(llama_context & ctx, const llama_ubatch & ubatch, std::unique_ptr<micro_batch> batch);

    void add_read(const state_read & read) { waiting->add_read(read, checkpoint); }

    micro_batch & last() { return waiting->last(); }

    // Whether the pass should stay open for the owner's next batch.
    bool can_wait() const;

    // Does nothing if it is empty. A failure is kept until report() is called.
    void compute();

    // Drops what waits, as if it had failed.
    void abandon();

    // After a failure, this takes the tokens that were not computed out of the context's cache.
    ggml_status report();

    prompt_owner *        owner = nullptr;
    std::shared_ptr<void> checkpoint;  // while one is being made, whose reads can wait too

  private:
    ggml_status compute(pass & taken);
    bool        observe(uint64_t tokens_done);
    void        remove_lost_tokens();

    llama_context *                   context = nullptr;
    std::unique_ptr<pass>             waiting;
    std::map<llama_seq_id, llama_pos> first_positions;
    ggml_status                       outcome = GGML_STATUS_SUCCESS;
};

// What llama_decode() returns for a graph's status.
int32_t decode_result(ggml_status status);

}  // namespace expert_cache
