// L1. Upstream's MoE cache keeps its banks and its graph; the library plans them and fills them.
#pragma once

#include "../expert_arena.h"
#include "ggml-backend.h"

#include <memory>
#include <vector>

struct llama_cparams;
struct llama_model;
struct llm_graph_context;

namespace expert_cache {

class device_link;
class model_cache;

// Turns upstream's MoE cache on for a context that gets L1. Throws if the user has turned it on too.
void configure_context(const llama_model & model, llama_cparams & cparams);

// Sends a product of cached experts to its layer's device, if that is where batches of its kind are computed.
void place_product(const llm_graph_context & graph, const ggml_tensor * weights, ggml_tensor * product);

// A member of upstream's cache. Unless the model's experts are ours, it stays off.
class device_tier {
  public:
    device_tier();
    ~device_tier();

    bool is_on() const { return !schemas.empty(); }

    // Upstream's groups, in order: first each one's layers, then the plan, then each one's banks.
    void add_group(ggml_backend_t                     backend,
                   const std::vector<int32_t> &       blocks,
                   const std::vector<ggml_tensor *> & experts);
    void plan(const llama_model & model);

    int32_t slots_of(size_t group) const { return slots[group]; }

    void add_banks(const std::vector<ggml_tensor *> & group_banks);

    // Whether this batch may run from slots. That depends on its kind, never on what is cached.
    bool takes(const llm_graph_context & graph) const;

    // Uploads what `ids` lack and fills in the slot map. After a failure the map is wrong, but safe to compute from.
    void place(int32_t block, const std::vector<int32_t> & ids, int32_t top_k, ggml_tensor * slot_map);

    // Null unless the layer's banks are on this back end.
    ggml_tensor * bank_of(ggml_backend_t backend, uint32_t layer, uint32_t part) const;

    // Throws on failure.
    void start(const expert_arena * arena);

    expert_arena_tier * handle     = nullptr;
    uint64_t            ring_bytes = 0;

  private:
    struct schema {
        expert_arena_schema   spec;
        std::vector<int32_t>  blocks;
        std::vector<uint32_t> layers;
    };

    uint64_t                         automatic_budget() const;
    std::vector<expert_arena_schema> specs() const;

    std::shared_ptr<model_cache>              cache;
    expert_arena_tier_config                  config = {};
    std::vector<schema>                       schemas;
    std::vector<uint32_t>                     slots;
    std::vector<uint32_t>                     layer_of_block;
    std::vector<ggml_tensor *>                banks;
    uint32_t                                  bank_count = 0;
    std::vector<std::unique_ptr<device_link>> links;
};

}  // namespace expert_cache
