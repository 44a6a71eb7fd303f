// What llama.cpp calls around the computation of a graph. For a model without the cache, these do nothing.
#pragma once

#include "llama.h"

#include <memory>

struct llama_ubatch;

namespace expert_cache {

class model_cache;
class session;

// Marks decodes whose output is thrown away, such as the warm-up. Their experts count as zero, so start-up reads none.
class LLAMA_API dry_run_scope {
  public:
    dry_run_scope();
    ~dry_run_scope();
};

bool is_in_dry_run();

// Lives for one graph's computation, on the thread that starts it.
class step {
  public:
    step(const llama_model & model, const llama_ubatch & batch, uint32_t outputs);
    // For several micro-batches of a prompt, the largest of which has so many tokens.
    step(const llama_model & model, uint32_t tokens);
    ~step();

    // False if even the rest of the graph would not be safe to compute.
    bool can_run() const;

    // Once the graph has been queued. Returns false if its output must not be used.
    bool finish();

  private:
    const std::shared_ptr<model_cache> cache;
    const llama_ubatch *               generated = nullptr;  // the batch, if each of its tokens has an output
    std::unique_ptr<session>           experts;
};

}  // namespace expert_cache
