// Copies each layer's router out of the model, wherever it was placed. Routers feed forecasts, never the output.

#include "load/model-cache.h"
#include "src/llama-model.h"

namespace expert_cache {
namespace {

// Empty unless the tensor has `count` values that can be read back.
std::vector<float> floats_of(const ggml_tensor * tensor, int64_t count) {
    if (tensor == nullptr || ggml_nelements(tensor) != count || tensor->buffer == nullptr ||
        tensor->buffer->iface.get_tensor == nullptr) {
        return {};
    }
    std::vector<float> values(count);
    if (tensor->type == GGML_TYPE_F32) {
        ggml_backend_tensor_get(tensor, values.data(), 0, ggml_nbytes(tensor));
        return values;
    }
    const ggml_to_float_t to_float    = ggml_get_type_traits(tensor->type)->to_float;
    ggml_backend_dev_t    device      = ggml_backend_buft_get_device(tensor->buffer->buft);
    const bool            is_repacked = !ggml_backend_buffer_is_host(tensor->buffer) && device != nullptr &&
                                        ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU;
    if (to_float == nullptr || is_repacked) {
        return {};
    }
    std::vector<uint8_t> bytes(ggml_nbytes(tensor));
    ggml_backend_tensor_get(tensor, bytes.data(), 0, bytes.size());
    to_float(bytes.data(), values.data(), count);
    return values;
}

const float * or_null(const std::vector<float> & values) {
    return values.empty() ? nullptr : values.data();
}

uint32_t selection_of(const llama_hparams & hparams) {
    switch (hparams.expert_gating_func) {
        case LLAMA_EXPERT_GATING_FUNC_TYPE_SIGMOID:
            return EXPERT_ARENA_SELECT_SIGMOID;
        case LLAMA_EXPERT_GATING_FUNC_TYPE_SQRT_SOFTPLUS:
            return EXPERT_ARENA_SELECT_SQRT_SOFTPLUS;
        default:
            return EXPERT_ARENA_SELECT_LOGIT;
    }
}

}  // namespace

void lend_routers(const llama_model &               model,
                  const std::vector<cached_layer> & layers,
                  const expert_arena_model *        files) {
    for (size_t index = 0; index < layers.size(); ++index) {
        const int64_t       experts = layers[index].experts;
        const llama_layer & layer   = model.layers[layers[index].block];
        if (!layers[index].is_feed_forward || layer.ffn_gate_inp == nullptr) {
            continue;
        }
        const int64_t  width     = layer.ffn_gate_inp->ne[0];
        const uint32_t selection = selection_of(model.hparams);
        const auto     weights   = floats_of(layer.ffn_gate_inp, width * experts);
        const auto     bias      = floats_of(layer.ffn_gate_inp_b, experts);
        const auto     gains     = floats_of(layer.ffn_norm != nullptr ? layer.ffn_norm : layer.attn_post_norm, width);
        // A bias on softmax probabilities means nothing beside logits.
        const auto     selection_bias =
            floats_of(selection == EXPERT_ARENA_SELECT_LOGIT ? nullptr : layer.ffn_exp_probs_b, experts);
        const expert_arena_router router = { sizeof(router),   selection,     size_t(width),
                                             or_null(weights), or_null(bias), or_null(selection_bias),
                                             or_null(gains) };
        // A layer whose router is refused is simply not forecast.
        expert_arena_model_set_router(files, index, &router);
    }
}

}  // namespace expert_cache
