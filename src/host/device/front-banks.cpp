#include "device/front-banks.h"

#include "base/backends.h"
#include "ggml-cpp.h"
#include "ggml/src/ggml-backend-impl.h"
#include "src/llama-arch.h"

#include <algorithm>
#include <cstring>
#include <string>

namespace expert_cache {
namespace {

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

// A rolling buffer type, which has this as its context.
struct rolling_type {
    ggml_backend_buffer_type   type       = {};
    ggml_backend_buffer_type_t underlying = nullptr;
    std::string                name;
};

const rolling_type & context_of(ggml_backend_buffer_type_t type) {
    return *static_cast<const rolling_type *>(type->context);
}

const char * name_of(ggml_backend_buffer_type_t type) {
    return context_of(type).name.c_str();
}

size_t padded_bytes(ggml_backend_buffer_type_t type, const ggml_tensor * tensor) {
    return GGML_PAD(ggml_backend_buft_get_alloc_size(type, tensor), ggml_backend_buft_get_alignment(type));
}

ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t rolling, ggml_tensor ** tensors, int count) {
    ggml_backend_buffer_type_t type   = context_of(rolling).underlying;
    const tensors_by_block     blocks = group_by_block({ tensors, tensors + count });
    const size_t               bytes  = bank_bytes(type, blocks);

    ggml_backend_buffer_ptr buffer(ggml_backend_buft_alloc_buffer(type, front_bank_count * bytes));
    if (!buffer) {
        return nullptr;
    }
    char * const base = static_cast<char *>(ggml_backend_buffer_get_base(buffer.get()));
    size_t       bank = 0;
    for (const auto & [block, layer] : blocks) {
        char * address = base + bank * bytes;
        for (ggml_tensor * tensor : layer) {
            if (ggml_backend_tensor_alloc(buffer.get(), tensor, address) != GGML_STATUS_SUCCESS) {
                return nullptr;
            }
            address += padded_bytes(type, tensor);
        }
        bank = (bank + 1) % front_bank_count;
    }
    ggml_backend_buffer_clear(buffer.get(), 0);
    return buffer.release();
}

}  // namespace

bool can_roll(const LLM_TN_IMPL & name, ggml_backend_buffer_type_t type) {
    ggml_backend_dev_t device = ggml_backend_buft_get_device(type);
    // A device's other buffer types split or rearrange tensors, so the file's bytes could not simply be copied in.
    if (!is_gpu(device) || type != ggml_backend_dev_buffer_type(device)) {
        return false;
    }
    return std::find(std::begin(front_tensors), std::end(front_tensors), name.tensor) != std::end(front_tensors);
}

ggml_backend_buffer_type_t rolling_buffer_type(ggml_backend_buffer_type_t type) {
    // Global: ggml takes every buffer type to last as long as the process.
    static std::map<ggml_backend_buffer_type_t, rolling_type> rolling_types;

    rolling_type & rolling = rolling_types[type];
    if (rolling.underlying == nullptr) {
        // The loader tells types apart by name.
        rolling.name                      = std::string(ggml_backend_buft_name(type)) + "_Front";
        rolling.underlying                = type;
        rolling.type.context              = &rolling;
        rolling.type.device               = ggml_backend_buft_get_device(type);
        rolling.type.iface.get_name       = name_of;
        rolling.type.iface.alloc_buffer_n = allocate;
    }
    return &rolling.type;
}

tensors_by_block group_by_block(const std::vector<ggml_tensor *> & tensors) {
    tensors_by_block blocks;
    for (ggml_tensor * tensor : tensors) {
        const uint32_t block = std::stoul(tensor->name + std::strlen("blk."));
        blocks[block].push_back(tensor);
    }
    return blocks;
}

size_t layer_bytes(ggml_backend_buffer_type_t type, const std::vector<ggml_tensor *> & layer) {
    size_t bytes = 0;
    for (const ggml_tensor * tensor : layer) {
        bytes += padded_bytes(type, tensor);
    }
    return bytes;
}

size_t bank_bytes(ggml_backend_buffer_type_t type, const tensors_by_block & blocks) {
    size_t largest = 0;
    for (const auto & [block, layer] : blocks) {
        largest = std::max(largest, layer_bytes(type, layer));
    }
    return GGML_PAD(largest, page_bytes);
}

}  // namespace expert_cache
