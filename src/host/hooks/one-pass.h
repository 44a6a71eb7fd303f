// What llama.cpp calls so that a prompt's micro-batches can be put off, and then go through the model in one pass.
// For a model without the cache, these do nothing.
#pragma once

#include "llama.h"

#include <memory>

struct llama_ubatch;

namespace expert_cache {

class micro_batch;

// Lives while llama_decode() goes through a batch's micro-batches.
class batch_scope {
  public:
    batch_scope(llama_context & ctx, uint32_t tokens, bool has_samplers);
    batch_scope(const batch_scope &) = delete;
    ~batch_scope();

    // After the last micro-batch. Returns what llama_decode() must, if that is not 0.
    int32_t finish();

  private:
    friend class deferral;

    llama_context & context;
    uint32_t        tokens_left;
};

// One micro-batch. It is made before the graph's inputs are set, as it may compute earlier ones in the same buffers.
class deferral {
  public:
    deferral(llama_context & ctx, const llama_ubatch & batch, uint32_t outputs);
    ~deferral();

    // Once the inputs are set. Returns false if the caller is to compute the graph, and else sets `status`.
    bool take(ggml_status & status);

  private:
    llama_context &              context;
    const llama_ubatch &         ubatch;
    bool                         ends_pass = false;
    std::unique_ptr<micro_batch> recorded;
};

// After each micro-batch, whose states may not have been computed yet. `own_rows` is where llama.cpp reads the batch's
// to, or null if they stay on a device.
void note_hidden_states(llama_context & ctx, const ggml_tensor * states, size_t first_token, float * own_rows);

// Before anything else reads or writes the context's tensors.
void compute_deferred(const llama_context & ctx);

// Whether the state that is being saved is a checkpoint in the middle of a pass. If so, its reads must be deferred.
bool defers_state_reads();
void defer_state_read(ggml_tensor * tensor, size_t offset, size_t bytes, void * destination);

}  // namespace expert_cache
