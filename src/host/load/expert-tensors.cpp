#include "load/expert-tensors.h"

#include "src/llama-model-loader.h"
#include "src/llama-model.h"

#include <algorithm>
#include <cstring>

namespace expert_cache {
namespace {

struct tensor_role {
    expert_family family;
    int           order;  // of use, within the family
};

tensor_role role_of(llm_tensor tensor) {
    switch (tensor) {
        case LLM_TENSOR_ATTN_V_EXPS:
            return { expert_family::attention, 0 };
        case LLM_TENSOR_FFN_GATE_UP_EXPS:
            return { expert_family::feed_forward, 0 };
        case LLM_TENSOR_FFN_GATE_EXPS:
            return { expert_family::feed_forward, 1 };
        case LLM_TENSOR_FFN_UP_EXPS:
            return { expert_family::feed_forward, 2 };
        case LLM_TENSOR_FFN_DOWN_EXPS:
            return { expert_family::feed_forward, 3 };
        case LLM_TENSOR_FFN_GATE_CHEXPS:
            return { expert_family::chunk, 1 };
        case LLM_TENSOR_FFN_UP_CHEXPS:
            return { expert_family::chunk, 2 };
        case LLM_TENSOR_FFN_DOWN_CHEXPS:
            return { expert_family::chunk, 3 };
        default:
            return { expert_family::other, int(tensor) };
    }
}

expert_arena_part part_of(const ggml_tensor *        tensor,
                          const llama_model_loader & loader,
                          const expert_strides &     strides) {
    const auto & weight = loader.require_weight(tensor->name);
    const auto   packed = strides.find(tensor->name);

    expert_arena_part part = {};
    part.size              = sizeof(part);
    part.file              = weight.idx;
    part.offset            = weight.offs;
    part.bytes             = tensor->nb[2];
    part.stride            = packed != strides.end() ? packed->second : part.bytes;
    return part;
}

}  // namespace

bool is_expert_tensor(ggml_op op, const LLM_TN_IMPL & name, const ggml_tensor * tensor) {
    // Per-expert scales are listed under their matrix's op, but they are small, and other ops read them.
    const bool is_matrix = name.suffix == nullptr || std::strcmp(name.suffix, "weight") == 0;
    return op == GGML_OP_MUL_MAT_ID && is_matrix && tensor->ne[3] == 1;
}

void expert_tensors::add(const LLM_TN_IMPL & name, const ggml_tensor * tensor) {
    const tensor_role role = role_of(name.tensor);
    const layer_key   key  = { name.bid, role.family, tensor->ne[2] };
    names[key][role.order] = ggml_get_name(tensor);
}

std::vector<cached_layer> expert_tensors::layers(const llama_model &        model,
                                                 const llama_model_loader & loader,
                                                 ggml_context *             tensors,
                                                 const expert_strides &     strides) const {
    std::vector<cached_layer> all;
    for (const auto & [key, names_in_order] : names) {
        cached_layer & layer  = all.emplace_back();
        layer.block           = key.block;
        layer.experts         = key.experts;
        layer.top_k           = std::clamp<int64_t>(model.hparams.n_expert_used(key.block), 1, key.experts);
        layer.is_feed_forward = key.family == expert_family::feed_forward;
        for (const auto & [order, name] : names_in_order) {
            const ggml_tensor * tensor = ggml_get_tensor(tensors, name.c_str());
            layer.tensors.push_back(tensor);
            layer.parts.push_back(part_of(tensor, loader, strides));
        }
    }
    return all;
}

}  // namespace expert_cache
