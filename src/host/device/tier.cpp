#include "device/tier.h"

#include "base/library.h"
#include "device/start-check.h"
#include "link/traits.h"
#include "src/llama-model.h"

#include <algorithm>
#include <stdexcept>

namespace expert_cache {
namespace {

uint32_t largest_top_k(const llama_model & model, const std::vector<int32_t> & blocks, uint32_t experts_per_block) {
    uint32_t largest = 1;
    for (const int32_t block : blocks) {
        largest = std::max(largest, model.hparams.n_expert_used(block));
    }
    return std::min(largest, experts_per_block);
}

// Gives each routed expert some slot of its own, since kernels may assume that a token's slots differ. There are
// enough: upstream does not run a batch from the banks otherwise.
void map_to_arbitrary_slots(const std::vector<int32_t> & ids, int32_t * map, int64_t experts) {
    std::fill_n(map, experts, -1);
    int32_t next_slot = 0;
    for (const int32_t expert : ids) {
        const bool is_valid = expert >= 0 && expert < experts;
        if (is_valid && map[expert] < 0) {
            map[expert] = next_slot;
            ++next_slot;
        }
    }
    std::replace(map, map + experts, -1, 0);
}

void check_size(expert_arena_status status) {
    check(status, "expert cache: --expert-cache-l1-k, -l1-mib, -exchange-r or -elevator-p: ");
}

// What the split's first product multiplies by, if that is plain rows of floats, one for each token.
const ggml_tensor * input_of(ggml_cgraph * split) {
    for (int index = 0; index < ggml_graph_n_nodes(split); ++index) {
        const ggml_tensor * node = ggml_graph_node(split, index);
        if (node->op == GGML_OP_MUL_MAT_ID) {
            const ggml_tensor * input = node->src[1];
            return input->type == GGML_TYPE_F32 && input->ne[1] == 1 && ggml_is_contiguous(input) ? input : nullptr;
        }
    }
    return nullptr;
}

}  // namespace

device_tier::~device_tier() {
    expert_arena_tier_free(handle);
}

// Returns its number, which it may have already.
uint32_t device_tier::add_device(ggml_backend_t backend) {
    for (uint32_t device = 0; device < links.size(); ++device) {
        if (links[device]->backend == backend) {
            return device;
        }
    }
    links.push_back(std::make_unique<device_link>(backend, banks));
    return links.size() - 1;
}

void device_tier::add_group(ggml_backend_t                     backend,
                            const std::vector<int32_t> &       blocks,
                            const std::vector<ggml_tensor *> & parts) {
    schema & added             = schemas.emplace_back();
    added.blocks               = blocks;
    added.spec.size            = sizeof(added.spec);
    added.spec.device          = add_device(backend);
    added.spec.first_bank      = bank_count;
    added.spec.experts         = parts[0]->ne[2] * blocks.size();
    added.spec.most_bank_slots = most_bank_slots(backend, parts);
    added.parts                = parts.size();
    for (const ggml_tensor * part : parts) {
        added.spec.expert_bytes += part->nb[2];
    }
    bank_count += parts.size();
}

std::vector<expert_arena_schema> device_tier::specs() const {
    std::vector<expert_arena_schema> all;
    for (const schema & each : schemas) {
        expert_arena_schema spec = each.spec;
        spec.layers              = each.layers.data();
        spec.layer_count         = each.layers.size();
        all.push_back(spec);
    }
    return all;
}

uint64_t device_tier::installed_bytes() const {
    uint64_t total = 0;
    for (const auto & link : links) {
        size_t available = 0;
        size_t installed = 0;
        ggml_backend_dev_memory(ggml_backend_get_device(link->backend), &available, &installed);
        total += installed;
    }
    return total;
}

uint64_t device_tier::automatic_budget() const {
    std::vector<uint64_t> free_bytes;
    std::vector<uint64_t> reserves;
    for (const auto & link : links) {
        size_t             available = 0;
        size_t             installed = 0;
        ggml_backend_dev_t device    = ggml_backend_get_device(link->backend);
        ggml_backend_dev_memory(device, &available, &installed);
        free_bytes.push_back(available);
        if (device_reserves().count(device) > 0) {
            reserves.push_back(device_reserves()[device]);
        }
    }
    const uint64_t * measured = reserves.size() == links.size() ? reserves.data() : nullptr;
    uint64_t         budget   = 0;
    check(expert_arena_tier_budget(specs().data(), schemas.size(), free_bytes.data(), measured, links.size(), &budget));
    return budget;
}

void device_tier::number_layers(const llama_model & model) {
    layer_of_block.resize(model.layers.size());
    for (schema & each : schemas) {
        each.layers.clear();
        for (const int32_t block : each.blocks) {
            const uint32_t layer  = locate(model.layers[block].ffn_down_exps)->layer;
            layer_of_block[block] = layer;
            each.layers.push_back(layer);
        }
    }
}

void device_tier::configure(const llama_model & model, bool is_only_measured) {
    if (!is_only_measured) {
        number_layers(model);
    }
    for (schema & each : schemas) {
        const uint32_t experts_per_block = each.spec.experts / each.blocks.size();
        each.spec.top_k                  = largest_top_k(model, each.blocks, experts_per_block);
        each.spec.batch_experts          = std::min<int64_t>(longest_batch() * each.spec.top_k, experts_per_block);
    }

    expert_engine_tier_config(installed_bytes(), &config);

    const bool is_automatic = options().has_automatic_l1;
    if (is_automatic && is_only_measured) {
        // --fit is shown the least that `auto` could take.
        config.k = model.hparams.n_expert_used_max();
    } else if (is_automatic) {
        config.budget_bytes = automatic_budget();
    }
}

std::vector<uint32_t> device_tier::pieces_of_groups(const llama_model & model, bool is_only_measured) {
    configure(model, is_only_measured);
    // A model that is only measured has no numbers for its layers, and only their count matters here.
    for (schema & each : schemas) {
        each.layers.resize(each.blocks.size());
    }
    std::vector<uint32_t> pieces(schemas.size());
    check_size(expert_arena_tier_pieces(&config, specs().data(), schemas.size(), pieces.data()));
    return pieces;
}

void device_tier::forget_groups() {
    schemas.clear();
    bank_count = 0;
}

void device_tier::plan(const llama_model & model, bool is_only_measured) {
    configure(model, is_only_measured);
    slots.resize(schemas.size());
    check_size(expert_arena_tier_plan(&config, specs().data(), schemas.size(), slots.data(), &planned_ring_bytes));
}

uint64_t device_tier::unified_bytes() const {
    uint64_t bytes = 0;
    for (size_t index = 0; index < schemas.size(); ++index) {
        const expert_arena_schema & spec = schemas[index].spec;
        if (has_unified_memory(ggml_backend_get_device(links[spec.device]->backend))) {
            bytes += (slots[index] + 1) * spec.expert_bytes;
        }
    }
    return bytes;
}

int64_t device_tier::longest_batch() const {
    int64_t longest = longest_decode;
    for (const auto & link : links) {
        longest = std::min(longest, longest_batch_from_slots(ggml_backend_get_device(link->backend)));
    }
    return longest;
}

void device_tier::add_banks(const std::vector<ggml_tensor *> & group_banks) {
    banks.insert(banks.end(), group_banks.begin(), group_banks.end());
}

bool device_tier::uses(ggml_backend_t backend) const {
    for (const auto & link : links) {
        if (link->backend == backend) {
            return true;
        }
    }
    return false;
}

std::string device_tier::check_all_banks() {
    for (uint32_t index = 0; index < schemas.size(); ++index) {
        ggml_backend_t    backend = links[schemas[index].spec.device]->backend;
        const auto        first   = banks.begin() + schemas[index].spec.first_bank;
        const std::string objection =
            check_banks(handle, index, backend, { first, first + schemas[index].parts }, check_buffers);
        if (!objection.empty()) {
            return std::string("L1 cannot be trusted on ") + ggml_backend_name(backend) + ": " + objection +
                   ". Leave out the L1 flags, and please report this";
        }
    }
    return "";
}

std::string device_tier::start(const expert_arena * arena) {
    if (handle != nullptr) {
        return "";
    }
    std::vector<expert_arena_device> devices;
    for (const auto & link : links) {
        devices.push_back(link->describe());
    }
    const expert_arena_status status =
        expert_arena_tier_new(arena, &config, specs().data(), schemas.size(), devices.data(), devices.size(), &handle);
    const std::string objection = status == EXPERT_ARENA_OK ? check_all_banks() : expert_arena_last_error();
    if (!objection.empty()) {
        expert_arena_tier_free(handle);
        handle = nullptr;
    }
    return objection;
}

expert_arena_tier * device_tier::handle_for(session & experts) {
    if (!experts.has_failed()) {
        const std::string objection = start(experts.arena);
        if (!objection.empty()) {
            experts.fail(objection.c_str());
        }
    }
    return handle;
}

void device_tier::fetch_input(session & experts, int32_t block, ggml_backend_t backend, ggml_cgraph * split) {
    const ggml_tensor * input = input_of(split);
    if (input == nullptr || handle == nullptr) {
        return;
    }
    if (float * room = experts.room_for_input(handle, layer_of_block[block], input)) {
        ggml_backend_tensor_get_async(backend, input, room, 0, ggml_nbytes(input));
    }
}

void device_tier::place(session *                    experts,
                        int32_t                      block,
                        const std::vector<int32_t> & ids,
                        int32_t                      top_k,
                        ggml_tensor *                slot_map) {
    int32_t * const map       = static_cast<int32_t *>(slot_map->data);
    bool            is_placed = false;
    if (experts != nullptr) {
        is_placed = experts->place_in_l1(handle_for(*experts), layer_of_block[block], ids, top_k, map);
    }
    if (!is_placed) {
        map_to_arbitrary_slots(ids, map, slot_map->ne[1]);
    }
}

ggml_tensor * device_tier::bank_of(ggml_backend_t backend, const cached_tensor & tensor) const {
    for (const schema & each : schemas) {
        const bool has_layer = std::find(each.layers.begin(), each.layers.end(), tensor.layer) != each.layers.end();
        if (has_layer && links[each.spec.device]->backend == backend) {
            return banks[each.spec.first_bank + tensor.part];
        }
    }
    return nullptr;
}

}  // namespace expert_cache
