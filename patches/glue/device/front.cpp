#include "device/front.h"

#include "compute/session.h"
#include "hooks/call-sites.h"
#include "load/model-cache.h"
#include "src/llama-graph.h"
#include "src/llama-model-loader.h"

#include <algorithm>
#include <map>

namespace expert_cache {
namespace {

// CUDA pins whole pages, and refuses to pin one twice.
constexpr size_t page_bytes = 64 << 10;

constexpr llm_tensor front_tensors[] = {
    LLM_TENSOR_HC_ATTN_FN,
    LLM_TENSOR_HC_ATTN_SCALE,
    LLM_TENSOR_HC_ATTN_BASE,
    LLM_TENSOR_ATTN_NORM,
    LLM_TENSOR_ATTN_Q_A,
    LLM_TENSOR_ATTN_Q_A_NORM,
    LLM_TENSOR_ATTN_Q_B,
    LLM_TENSOR_ATTN_KV,
    LLM_TENSOR_ATTN_KV_NORM,
    LLM_TENSOR_ATTN_SINKS,
    LLM_TENSOR_ATTN_COMPRESSOR_APE,
    LLM_TENSOR_ATTN_COMPRESSOR_WGATE,
    LLM_TENSOR_ATTN_COMPRESSOR_WKV,
    LLM_TENSOR_ATTN_COMPRESSOR_NORM,
    LLM_TENSOR_INDEXER_ATTN_Q_B,
    LLM_TENSOR_INDEXER_PROJ,
    LLM_TENSOR_INDEXER_COMPRESSOR_APE,
    LLM_TENSOR_INDEXER_COMPRESSOR_WGATE,
    LLM_TENSOR_INDEXER_COMPRESSOR_WKV,
    LLM_TENSOR_INDEXER_COMPRESSOR_NORM,
};

// The first tensor of each set that has been given banks, and not yet been loaded.
thread_local std::vector<const ggml_tensor *> allocated;

using tensors_by_block = std::map<uint32_t, std::vector<ggml_tensor *>>;

void add_by_block(tensors_by_block & blocks, ggml_tensor * tensor) {
    blocks[std::stoul(tensor->name + std::strlen("blk."))].push_back(tensor);
}

size_t room_for(ggml_backend_buffer_type_t type, const ggml_tensor * tensor) {
    return GGML_PAD(ggml_backend_buft_get_alloc_size(type, tensor), ggml_backend_buft_get_alignment(type));
}

size_t room_for(ggml_backend_buffer_type_t type, const std::vector<ggml_tensor *> & layer) {
    size_t bytes = 0;
    for (const ggml_tensor * tensor : layer) {
        bytes += room_for(type, tensor);
    }
    return bytes;
}

size_t bank_bytes(ggml_backend_buffer_type_t type, const tensors_by_block & blocks) {
    size_t largest = 0;
    for (const auto & [block, layer] : blocks) {
        largest = std::max(largest, room_for(type, layer));
    }
    return GGML_PAD(largest, page_bytes);
}

char * base_of(ggml_backend_buffer_t buffer) {
    return static_cast<char *>(ggml_backend_buffer_get_base(buffer));
}

// One ordinary device buffer, in which every other layer's tensors lie at the same addresses.
ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t rolling, ggml_tensor ** tensors, int count) {
    const auto       type = static_cast<ggml_backend_buffer_type_t>(rolling->context);
    tensors_by_block blocks;
    std::for_each(tensors, tensors + count, [&](ggml_tensor * tensor) { add_by_block(blocks, tensor); });
    const size_t            bytes = bank_bytes(type, blocks);
    ggml_backend_buffer_ptr buffer(ggml_backend_buft_alloc_buffer(type, 2 * bytes));
    if (!buffer) {
        return nullptr;
    }
    size_t index = 0;
    for (const auto & [block, layer] : blocks) {
        char * address = base_of(buffer.get()) + index++ % 2 * bytes;
        for (ggml_tensor * tensor : layer) {
            if (ggml_backend_tensor_alloc(buffer.get(), tensor, address) != GGML_STATUS_SUCCESS) {
                return nullptr;
            }
            address += room_for(type, tensor);
        }
    }
    ggml_backend_buffer_clear(buffer.get(), 0);
    allocated.push_back(tensors[0]);
    return buffer.release();
}

}  // namespace

ggml_backend_buffer_type_t claim_front(ggml_backend_buffer_type_t chosen, const LLM_TN_IMPL & name) {
    ggml_backend_dev_t device = ggml_backend_buft_get_device(chosen);
    // Other buffer types split or rearrange tensors, so a plain image would not do for them.
    if (!is_device(device) || chosen != ggml_backend_dev_buffer_type(device) ||
        std::count(std::begin(front_tensors), std::end(front_tensors), name.tensor) == 0) {
        return chosen;
    }
    static std::map<ggml_backend_buffer_type_t, std::pair<std::string, ggml_backend_buffer_type>> rolling_types;
    auto & [type_name, type] = rolling_types[chosen];
    // The loader tells types apart by name.
    type_name                = std::string(ggml_backend_buft_name(chosen)) + "_Front";
    type.context             = chosen;
    type.device              = device;
    type.iface.get_name      = [](ggml_backend_buffer_type_t self) {
        return rolling_types[static_cast<ggml_backend_buffer_type_t>(self->context)].first.c_str();
    };
    type.iface.alloc_buffer_n = allocate;
    allocated.clear();
    return &type;
}

bool front::owns(ggml_context * tensors) {
    return std::count(allocated.begin(), allocated.end(), ggml_get_first_tensor(tensors)) > 0;
}

front::front(ggml_context * tensors, llama_model_loader & loader) {
    tensors_by_block blocks;
    for (ggml_tensor * tensor = ggml_get_first_tensor(tensors); tensor;
         tensor               = ggml_get_next_tensor(tensors, tensor)) {
        add_by_block(blocks, tensor);
    }
    ggml_backend_buffer_t buffer = ggml_get_first_tensor(tensors)->buffer;
    const size_t          bytes  = bank_bytes(buffer->buft, blocks);
    context.reset(ggml_init({ (blocks.size() + 2) * ggml_tensor_overhead(), nullptr, true }));
    for (size_t bank = 0; bank < 2; ++bank) {
        banks.push_back(ggml_new_tensor_1d(context.get(), GGML_TYPE_I8, bytes));
        ggml_backend_tensor_alloc(buffer, banks.back(), base_of(buffer) + bank * bytes);
    }
    for (const auto & [block, layer] : blocks) {
        const size_t used  = room_for(buffer->buft, layer);
        char * const room  = images.emplace_back(used + 2 * page_bytes).data();
        char * const image = room + page_bytes - uintptr_t(room) % page_bytes;
        for (const ggml_tensor * tensor : layer) {
            const auto & weight = loader.require_weight(tensor->name);
            loader.files[weight.idx]->seek(weight.offs, SEEK_SET);
            loader.files[weight.idx]->read_raw(
                image + (static_cast<char *>(tensor->data) - static_cast<char *>(layer[0]->data)), ggml_nbytes(tensor));
        }
        expert_arena_keep_resident(image, used);
        layers.push_back({ sizeof(expert_arena_rolled_layer), block, image, used });
        markers.push_back(ggml_format_name(ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, 1), "front-%u", block));
    }
    marker_buffer.reset(ggml_backend_alloc_ctx_tensors_from_buft(context.get(), ggml_backend_cpu_buffer_type()));
    if (!marker_buffer) {
        throw std::bad_alloc();
    }
    ggml_backend_buffer_set_usage(marker_buffer.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
}

front::~front() {
    expert_arena_roller_free(roller);
}

ggml_tensor * front::marker_of(int block) const {
    const auto found =
        std::find_if(layers.begin(), layers.end(), [&](const auto & layer) { return int(layer.block) == block; });
    return found == layers.end() ? nullptr : markers[found - layers.begin()];
}

bool front::enter(ggml_backend_t backend, const ggml_tensor * marker) {
    const auto found = std::find(markers.begin(), markers.end(), marker);
    session *  step  = found == markers.end() ? nullptr : session::active();
    if (step != nullptr) {
        link.backend                     = backend;
        const expert_arena_device device = link.describe();
        if (roller != nullptr ||
            step->succeeded(expert_arena_roller_new(step->arena, &device, layers.data(), layers.size(), &roller))) {
            step->succeeded(expert_arena_roller_enter(roller, found - markers.begin()));
        }
    }
    return found != markers.end();
}

// A device node that reads a host weight starts a split, and the scheduler calls us to copy that weight.
void roll_to_layer(const llm_graph_context & graph, const llama_model & model, ggml_tensor * input, int block) {
    const auto cache = model_cache::of(model);
    for (size_t i = 0; cache && i < cache->fronts.size(); ++i) {
        ggml_tensor * marker = cache->fronts[i]->marker_of(block);
        if (marker == nullptr) {
            continue;
        }
        ggml_tensor * reader = ggml_cont(graph.ctx0, marker);
        ggml_backend_sched_set_tensor_backend(graph.sched, reader,
                                              backend_for(graph.sched, cache->fronts[i]->bank_type()));
        ggml_build_forward_expand(graph.gf, input);
        ggml_build_forward_expand(graph.gf, reader);
    }
}

}  // namespace expert_cache
