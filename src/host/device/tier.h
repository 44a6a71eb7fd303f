// One context's L1. Upstream's MoE cache keeps the banks and builds the graph; the library plans and fills the banks.
#pragma once

#include "compute/session.h"
#include "ggml-cpp.h"
#include "link/link.h"

#include <memory>
#include <string>
#include <vector>

struct llama_model;

namespace expert_cache {

class device_tier {
  public:
    // `decode_tokens` is the most that the context can have in a decode batch.
    explicit device_tier(int64_t decode_tokens) : longest_decode(decode_tokens) {}

    device_tier(const device_tier &) = delete;
    ~device_tier();

    bool is_empty() const { return schemas.empty(); }

    // Upstream's groups of layers, in order: first add_group() for each, then plan(), then add_banks() for each.
    void add_group(ggml_backend_t                     backend,
                   const std::vector<int32_t> &       blocks,
                   const std::vector<ggml_tensor *> & parts);

    // Between add_group() and plan(): into how many each group should be cut, for the device to hold their banks.
    std::vector<uint32_t> pieces_of_groups(const llama_model & model, bool is_only_measured);

    void forget_groups();

    // --fit only measures its models, and never opens their caches. Throws on failure.
    void plan(const llama_model & model, bool is_only_measured);

    void add_banks(const std::vector<ggml_tensor *> & group_banks);

    uint32_t slots_of(size_t group) const { return slots[group]; }

    // The RAM that start() will take.
    uint64_t ring_bytes() const { return planned_ring_bytes; }

    // What its banks take of the machine's own RAM, on devices that have no other.
    uint64_t unified_bytes() const;

    // A longer batch is assembled at its experts' own places, as a prompt is.
    int64_t longest_batch() const;

    // Back ends belong to one context, so this tells whose tier it is.
    bool uses(ggml_backend_t backend) const;

    // Makes and checks the library's tier, unless that has been done. Returns why it could not, or "".
    std::string start(const expert_arena * arena);

    // The library's tier, started if need be: tools start only their first context's. Null if that fails the step.
    expert_arena_tier * handle_for(session & experts);

    // Queues a download of what the block's router saw, if the library would prefetch from that.
    void fetch_input(session & experts, int32_t block, ggml_backend_t backend, ggml_cgraph * split);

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
        uint32_t              parts = 0;
        std::vector<int32_t>  blocks;  // as llama.cpp numbers them
        std::vector<uint32_t> layers;  // as the library does
    };

    uint32_t                         add_device(ggml_backend_t backend);
    void                             number_layers(const llama_model & model);
    void                             configure(const llama_model & model, bool is_only_measured);
    uint64_t                         installed_bytes() const;
    uint64_t                         automatic_budget() const;
    std::string                      check_all_banks();
    std::vector<expert_arena_schema> specs() const;

    const int64_t                             longest_decode;
    expert_arena_tier_config                  config = {};
    std::vector<schema>                       schemas;
    std::vector<uint32_t>                     slots;  // by schema
    std::vector<uint32_t>                     layer_of_block;
    std::vector<ggml_tensor *>                banks;
    std::vector<std::unique_ptr<device_link>> links;
    std::vector<ggml_backend_buffer_ptr>      check_buffers;
    uint32_t                                  bank_count         = 0;
    uint64_t                                  planned_ring_bytes = 0;
    expert_arena_tier *                       handle             = nullptr;
};

}  // namespace expert_cache
