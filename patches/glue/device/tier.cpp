#include "device/tier.h"

#include "compute/session.h"
#include "device/link.h"
#include "load/buffer.h"
#include "load/model-cache.h"
#include "src/llama-cparams.h"
#include "src/llama-graph.h"
#include "src/llama-impl.h"
#include "src/llama-model.h"
#include "src/llama-moe-cache.h"

#include <algorithm>

namespace expert_cache {
namespace {

// What `auto` leaves on each device for compute buffers, besides one layer of experts for prefill.
constexpr uint64_t device_margin = uint64_t(1) << 30;

// True of the models that --fit only measures, too.
bool has_cached_experts(const llama_model & model) {
    return std::any_of(model.tensors_by_name.begin(), model.tensors_by_name.end(), [](const auto & entry) {
        return entry.second->buffer != nullptr && ggml_backend_buffer_get_type(entry.second->buffer) == buffer_type();
    });
}

bool is_decode(const llm_graph_context & graph) {
    return graph.n_outputs >= graph.n_tokens && graph.n_tokens <= longest_decode_batch;
}

}  // namespace

void configure_context(const llama_model & model, llama_cparams & cparams) {
    if (!options().enabled || !has_cached_experts(model)) {
        return;
    }
    if (cparams.moe_cache_size > 0 || cparams.moe_cache_cpu_share > 0) {
        throw std::runtime_error(
            "--moe-cache-mib and its CPU share cannot be used with --expert-cache: use --expert-cache-l1-mib");
    }
    // Any size turns it on. An MTP context has few layers, and runs them from L2.
    cparams.moe_cache_size = options().has_l1() && cparams.ctx_type == LLAMA_CONTEXT_TYPE_DEFAULT;
}

void place_product(const llm_graph_context & graph, const ggml_tensor * weights, ggml_tensor * product) {
    const ggml_tensor * bank = graph.moe_cache != nullptr ? graph.moe_cache->get_experts(weights) : nullptr;
    if (bank == nullptr || product->src[0] != weights || weights->buffer->buft != buffer_type() ||
        !(options().prefill || is_decode(graph))) {
        return;
    }
    ggml_backend_t backend = backend_for(graph.sched, bank->buffer->buft);
    if (ggml_backend_supports_op(backend, product)) {
        ggml_backend_sched_set_tensor_backend(graph.sched, product, backend);
    }
}

device_tier::device_tier() = default;

device_tier::~device_tier() {
    if (cache && cache->tier == this) {
        cache->tier = nullptr;
    }
    expert_arena_tier_free(handle);
}

void device_tier::add_group(ggml_backend_t                     backend,
                            const std::vector<int32_t> &       blocks,
                            const std::vector<ggml_tensor *> & experts) {
    if (experts[0]->buffer->buft != buffer_type()) {
        return;
    }
    const auto link =
        std::find_if(links.begin(), links.end(), [&](const auto & known) { return known->backend == backend; });
    schema & added        = schemas.emplace_back();
    added.blocks          = blocks;
    added.spec.size       = sizeof(added.spec);
    added.spec.device     = link - links.begin();
    added.spec.first_bank = bank_count;
    added.spec.experts    = experts[0]->ne[2] * blocks.size();
    for (const ggml_tensor * part : experts) {
        added.spec.expert_bytes += part->nb[2];
        ++bank_count;
    }
    if (link == links.end()) {
        links.push_back(std::make_unique<device_link>(backend, banks));
    }
}

std::vector<expert_arena_schema> device_tier::specs() const {
    std::vector<expert_arena_schema> all;
    for (const schema & each : schemas) {
        all.push_back(each.spec);
        all.back().layers      = each.layers.data();
        all.back().layer_count = each.layers.size();
    }
    return all;
}

// Every device holds the same share of its experts, so the fullest one sets the budget.
uint64_t device_tier::automatic_budget() const {
    double share = 2;
    double total = 0;
    for (size_t device = 0; device < links.size(); ++device) {
        double experts = 0;
        double layer   = 0;
        for (const schema & each : schemas) {
            const double bytes = each.spec.device == device ? double(each.spec.expert_bytes) * each.spec.experts : 0;
            experts += bytes;
            layer = std::max(layer, bytes / each.blocks.size());
        }
        size_t available = 0;
        size_t installed = 0;
        ggml_backend_dev_memory(ggml_backend_get_device(links[device]->backend), &available, &installed);
        share = std::min(share, (double(available) - device_margin - layer) / experts);
        total += experts;
    }
    return uint64_t(std::max(share * total, 1.0));
}

void device_tier::plan(const llama_model & model) {
    cache = model_cache::of(model);
    if (!is_on()) {
        if (cache) {
            throw std::runtime_error(
                "expert cache: L1 needs layers that are on a device, with their experts in host memory (see -ngl and "
                "--cpu-moe)");
        }
        return;
    }
    layer_of_block.resize(model.layers.size());
    for (schema & each : schemas) {
        for (const int32_t block : each.blocks) {
            each.spec.top_k = std::max(each.spec.top_k, std::clamp<uint32_t>(model.hparams.n_expert_used(block), 1,
                                                                             each.spec.experts / each.blocks.size()));
            if (cache) {
                each.layers.push_back(layer_of_block[block] = cache->locate(model.layers[block].ffn_down_exps).layer);
            }
        }
    }
    const settings & chosen = options();
    const uint32_t flags = (chosen.admit_cold ? 0 : EXPERT_ARENA_NO_COLD_ADMISSION) |
                           (chosen.demote ? EXPERT_ARENA_DEMOTE : 0) | (chosen.pin_l2 ? 0 : EXPERT_ARENA_NO_PINNED_L2);
    config               = { sizeof(config),    chosen.l1_policy,           flags, chosen.l1_k, chosen.exchange_r,
                             chosen.elevator_p, chosen.l1_bytes.value_or(0) };
    // --fit only measures. It is shown the least that `auto` could take.
    if (chosen.l1_bytes == uint64_t(0) && cache) {
        config.budget_bytes = automatic_budget();
    } else if (chosen.l1_bytes == uint64_t(0)) {
        config.k = model.hparams.n_expert_used_max();
    }
    slots.resize(schemas.size());
    if (expert_arena_tier_plan(&config, specs().data(), schemas.size(), slots.data(), &ring_bytes) != EXPERT_ARENA_OK) {
        throw std::runtime_error(
            std::string("expert cache: --expert-cache-l1-k, -l1-mib, -exchange-r or -elevator-p: ") +
            expert_arena_last_error());
    }
    if (cache) {
        cache->tier = this;
    }
}

void device_tier::add_banks(const std::vector<ggml_tensor *> & group_banks) {
    banks.insert(banks.end(), group_banks.begin(), group_banks.end());
}

void device_tier::start(const expert_arena * arena) {
    if (handle != nullptr) {
        return;
    }
    std::vector<expert_arena_device> devices;
    for (const auto & link : links) {
        devices.push_back(link->describe());
    }
    check(
        expert_arena_tier_new(arena, &config, specs().data(), schemas.size(), devices.data(), devices.size(), &handle));
}

bool device_tier::takes(const llm_graph_context & graph) const {
    return !is_on() || is_decode(graph);
}

void device_tier::place(int32_t block, const std::vector<int32_t> & ids, int32_t top_k, ggml_tensor * slot_map) {
    int32_t * const map     = static_cast<int32_t *>(slot_map->data);
    session * const experts = session::active();
    if (experts != nullptr && experts->place(handle, layer_of_block[block], ids, top_k, map)) {
        return;
    }
    // Kernels may assume that a token's slots differ. The batch would not be here if the banks had too few.
    std::fill_n(map, slot_map->ne[1], -1);
    int32_t next = 0;
    for (const int32_t expert : ids) {
        if (expert >= 0 && expert < slot_map->ne[1] && map[expert] < 0) {
            map[expert] = next++;
        }
    }
    std::replace(map, map + slot_map->ne[1], -1, 0);
}

ggml_tensor * device_tier::bank_of(ggml_backend_t backend, uint32_t layer, uint32_t part) const {
    for (const schema & each : schemas) {
        if (links[each.spec.device]->backend == backend &&
            std::find(each.layers.begin(), each.layers.end(), layer) != each.layers.end()) {
            return banks[each.spec.first_bank + part];
        }
    }
    return nullptr;
}

}  // namespace expert_cache
