// What upstream's MoE cache calls, so that it becomes L1. Unless the model's experts are cached, it is left as it is.
#pragma once

#include "ggml-backend.h"

#include <memory>
#include <vector>

struct llama_cparams;
struct llama_model;
struct llm_graph_context;

namespace expert_cache {

class device_tier;
class model_cache;

// Turns upstream's MoE cache on for a context that gets L1. Throws if the user has turned it on too.
void configure_context(const llama_model & model, llama_cparams & cparams);

// A member of upstream's cache. It owns the context's device_tier, and keeps the model's cache told of it.
class device_tier_owner {
  public:
    device_tier_owner();
    ~device_tier_owner();

    bool is_on() const;

    // Upstream's groups of layers, in order: first add_group() for each, then plan(), then add_banks() for each.
    void    add_group(ggml_backend_t                     backend,
                      const std::vector<int32_t> &       blocks,
                      const std::vector<ggml_tensor *> & parts);
    void    plan(const llama_model & model);
    int32_t slots_of(size_t group) const;
    void    add_banks(const std::vector<ggml_tensor *> & banks);

    // Whether this batch may run from slots. That depends on its kind, never on what is cached.
    bool takes(const llm_graph_context & graph) const;

    // Uploads what `ids` lack and fills in the slot map.
    void place(int32_t block, const std::vector<int32_t> & ids, int32_t top_k, ggml_tensor * slot_map);

  private:
    std::shared_ptr<model_cache>       cache;  // null for a model that --fit only measures
    const std::unique_ptr<device_tier> tier;
};

}  // namespace expert_cache
