#include "hooks/moe-cache.h"

#include "base/library.h"
#include "base/logging.h"
#include "compute/session.h"
#include "device/tier.h"
#include "hooks/graph.h"
#include "link/traits.h"
#include "load/buffer.h"
#include "load/model-cache.h"
#include "src/llama-cparams.h"
#include "src/llama-model.h"

#include <algorithm>
#include <set>
#include <stdexcept>

namespace expert_cache {
namespace {

bool is_cached(const ggml_tensor * tensor) {
    return tensor->buffer != nullptr && ggml_backend_buffer_get_type(tensor->buffer) == buffer_type();
}

// Unlike cache_of(), this also knows the models that --fit only measures.
bool has_cached_experts(const llama_model & model) {
    for (const auto & [name, tensor] : model.tensors_by_name) {
        if (is_cached(tensor)) {
            return true;
        }
    }
    return false;
}

// Only a unified cache lists its cells, which order_cells() can then sort. Others are in order, unless they wrap around.
void prepare_for_fast(const llama_model & model, llama_cparams & cparams) {
    if (!model.devices.empty()) {
        expert_engine_note_varying("it does not cover what a device computes (see --device none)");
    }
    if (model.hparams.swa_type == LLAMA_SWA_TYPE_NONE || cparams.kv_unified) {
        return;
    }
    if (cparams.n_seq_max == 1) {
        cparams.kv_unified = true;
    } else {
        expert_engine_note_varying("several slots with a sliding window need --kv-unified");
    }
}

// Memory that a GPU shares with the CPU is no second pool, and is better spent on L2, which can be given back.
bool gets_l1(const llama_model & model) {
    const auto is_unified = [](const llama_device & device) {
        return has_unified_memory(device.dev);
    };
    if (!options().has_automatic_l1 || std::none_of(model.devices.begin(), model.devices.end(), is_unified)) {
        return options().has_l1;
    }
    if (cache_of(model)) {
        log_info("there is no L1, as the GPU shares the machine's RAM. --expert-cache-l1-mib N makes one all the same");
    }
    return false;
}

}  // namespace

void configure_context(const llama_model & model, llama_cparams & cparams) {
    if (!options().is_enabled || !has_cached_experts(model)) {
        return;
    }
    if (cparams.moe_cache_size > 0 || cparams.moe_cache_cpu_share > 0) {
        throw std::runtime_error(
            "--moe-cache-mib and its CPU share cannot be used with --expert-cache: use --expert-cache-l1-mib");
    }
    if (options().is_fast) {
        prepare_for_fast(model, cparams);
    }
    // An MTP context has few layers, and runs them from L2.
    if (cparams.ctx_type == LLAMA_CONTEXT_TYPE_DEFAULT && gets_l1(model)) {
        // Any size turns it on, and the real one comes from plan(). So this carries what device_tier_owner needs.
        cparams.moe_cache_size =
            std::min<size_t>({ options().longest_decode_batch, cparams.n_outputs_max, cparams.n_ubatch });
    }
}

device_tier_owner::device_tier_owner() = default;

void device_tier_owner::refuse_repeated_blocks(const llama_model & model, const std::vector<int32_t> & blocks) {
    std::set<const ggml_tensor *> seen;
    for (const int32_t block : blocks) {
        const ggml_tensor * experts = model.layers[block].ffn_down_exps;
        if (is_cached(experts) && !seen.insert(experts).second) {
            throw std::runtime_error(
                "expert cache: this model runs its blocks more than once, so it cannot have an L1");
        }
    }
}

void device_tier_owner::make_tier(size_t decode_tokens) {
    tier = std::make_unique<device_tier>(decode_tokens);
}

device_tier_owner::~device_tier_owner() {
    if (cache) {
        cache->detach(*tier);
    }
}

bool device_tier_owner::is_on() const {
    return !tier->is_empty();
}

void device_tier_owner::add_group(ggml_backend_t                     backend,
                                  const std::vector<int32_t> &       blocks,
                                  const std::vector<ggml_tensor *> & parts) {
    if (is_cached(parts[0])) {
        tier->add_group(backend, blocks, parts);
    }
}

std::vector<uint32_t> device_tier_owner::take_pieces(const llama_model & model) {
    cache = cache_of(model);
    if (cache && !is_on()) {
        throw std::runtime_error(
            "expert cache: L1 needs layers that are on a device, with their experts in host memory (see -ngl and "
            "--cpu-moe)");
    }
    if (!is_on()) {
        return {};
    }
    std::vector<uint32_t> pieces = tier->pieces_of_groups(model, !cache);
    tier->forget_groups();
    return pieces;
}

void device_tier_owner::plan_banks(const llama_model & model) {
    tier->plan(model, !cache);
    if (cache) {
        cache->attach(*tier);
    }
}

int32_t device_tier_owner::slots_of(size_t group) const {
    return tier->slots_of(group);
}

void device_tier_owner::add_banks(const std::vector<ggml_tensor *> & banks) {
    tier->add_banks(banks);
}

bool device_tier_owner::takes(const llm_graph_context & graph) const {
    return !is_on() || (is_decode(graph) && graph.n_tokens <= tier->longest_batch());
}

void device_tier_owner::fetch_input(int32_t block, ggml_backend_t backend, ggml_cgraph * split) {
    // Upstream's own cache comes here too, with no session to ask for.
    if (!is_on()) {
        return;
    }
    if (session * experts = active_session()) {
        tier->fetch_input(*experts, block, backend, split);
    }
}

void device_tier_owner::place(int32_t block, const std::vector<int32_t> & ids, int32_t top_k, ggml_tensor * slot_map) {
    tier->place(active_session(), block, ids, top_k, slot_map);
}

}  // namespace expert_cache
