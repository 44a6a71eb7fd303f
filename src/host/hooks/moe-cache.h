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

    // Takes upstream's groups of layers, and cuts up any whose banks would be too large. Then call add_banks() for each.
    // `decode_tokens` is the size of upstream's cache, which configure_context() has set to the longest decode batch.
    template <typename group, typename device>
    void plan(const llama_model &         model,
              std::vector<group> &        groups,
              const std::vector<device> & devices,
              size_t                      decode_tokens) {
        make_tier(decode_tokens);
        for (const group & each : groups) {
            refuse_repeated_blocks(model, each.layers);
            add_group(devices[each.id].backend, each.layers, each.ref);
        }
        const std::vector<uint32_t> pieces = take_pieces(model);
        if (pieces.empty()) {
            return;
        }
        std::vector<group> cut;
        for (size_t index = 0; index < groups.size(); ++index) {
            const group & whole  = groups[index];
            const size_t  layers = whole.layers.size();
            for (size_t number = 0; number < pieces[index]; ++number) {
                group & piece = cut.emplace_back(whole);
                piece.layers.assign(whole.layers.begin() + layers * number / pieces[index],
                                    whole.layers.begin() + layers * (number + 1) / pieces[index]);
                piece.host_bytes = whole.host_bytes / layers * piece.layers.size();
                add_group(devices[piece.id].backend, piece.layers, piece.ref);
            }
        }
        groups = std::move(cut);
        plan_banks(model);
    }

    int32_t slots_of(size_t group) const;
    void    add_banks(const std::vector<ggml_tensor *> & banks);

    // Whether this batch may run from slots. That depends on the batch alone, never on L1's size or contents.
    bool takes(const llm_graph_context & graph) const;

    // Before the ids are waited for, as this adds a download for prefetch.
    void fetch_input(int32_t block, ggml_backend_t backend, ggml_cgraph * split);

    // Uploads what `ids` lack and fills in the slot map.
    void place(int32_t block, const std::vector<int32_t> & ids, int32_t top_k, ggml_tensor * slot_map);

  private:
    // A graph uploads each block's slot map once, so a model that loops would reuse that of its first pass.
    static void refuse_repeated_blocks(const llama_model & model, const std::vector<int32_t> & blocks);

    void make_tier(size_t decode_tokens);
    void add_group(ggml_backend_t                     backend,
                   const std::vector<int32_t> &       blocks,
                   const std::vector<ggml_tensor *> & parts);

    // Forgets the groups. Empty if there were none.
    std::vector<uint32_t> take_pieces(const llama_model & model);

    void plan_banks(const llama_model & model);

    std::shared_ptr<model_cache> cache;  // null for a model that --fit only measures
    std::unique_ptr<device_tier> tier;
};

}  // namespace expert_cache
