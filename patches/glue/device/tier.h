// One context's L1. Upstream's MoE cache keeps the banks and builds the graph; the library plans and fills the banks.
#pragma once

#include "compute/session.h"
#include "device/link.h"

#include <memory>
#include <vector>

struct llama_model;

namespace expert_cache {

class device_tier {
  public:
    device_tier()                    = default;
    device_tier(const device_tier &) = delete;
    ~device_tier();

    bool is_empty() const { return schemas.empty(); }

    // Upstream's groups of layers, in order: first add_group() for each, then plan(), then add_banks() for each.
    void add_group(ggml_backend_t                     backend,
                   const std::vector<int32_t> &       blocks,
                   const std::vector<ggml_tensor *> & parts);

    // `source` is null for a model that --fit only measures. Throws on failure.
    void plan(const llama_model & model, const tensor_source * source);

    void add_banks(const std::vector<ggml_tensor *> & group_banks);

    uint32_t slots_of(size_t group) const { return slots[group]; }

    // The RAM that start() will take.
    uint64_t ring_bytes() const { return planned_ring_bytes; }

    // Back ends belong to one context, so this tells whose tier it is.
    bool uses(ggml_backend_t backend) const;

    // Makes the library's tier, unless it has been made.
    expert_arena_status start(const expert_arena * arena);

    // The library's tier, started if need be: tools start only their first context's. Null if that fails the step.
    expert_arena_tier * handle_for(session & experts);

    // Uploads what `ids` lack and fills in the slot map. With no session, or after a failure, the map is wrong but safe
    // to compute from.
    void place(session *                    experts,
               int32_t                      block,
               const std::vector<int32_t> & ids,
               int32_t                      top_k,
               ggml_tensor *                slot_map);

    // Null unless the tensor's layer has its banks on this back end.
    ggml_tensor * bank_of(ggml_backend_t backend, const cached_tensor & tensor) const;

  private:
    // Layers on one device whose experts have one shape.
    struct schema {
        expert_arena_schema   spec;
        std::vector<int32_t>  blocks;  // as llama.cpp numbers them
        std::vector<uint32_t> layers;  // as the library does
    };

    uint32_t                         add_device(ggml_backend_t backend);
    void                             number_layers(const llama_model & model, const tensor_source & source);
    uint64_t                         automatic_budget() const;
    std::vector<expert_arena_schema> specs() const;

    expert_arena_tier_config                  config = {};
    std::vector<schema>                       schemas;
    std::vector<uint32_t>                     slots;  // by schema
    std::vector<uint32_t>                     layer_of_block;
    std::vector<ggml_tensor *>                banks;
    std::vector<std::unique_ptr<device_link>> links;
    uint32_t                                  bank_count         = 0;
    uint64_t                                  planned_ring_bytes = 0;
    expert_arena_tier *                       handle             = nullptr;
};

}  // namespace expert_cache
