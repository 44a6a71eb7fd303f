#include "load/routers.h"

#include "base/backends.h"
#include "ggml/src/ggml-backend-impl.h"
#include "src/llama-model.h"

namespace expert_cache {
namespace {

bool is_repacked(ggml_backend_buffer_t buffer) {
    return !ggml_backend_buffer_is_host(buffer) && is_cpu(ggml_backend_buft_get_device(buffer->buft));
}

// Empty unless the tensor has `count` values that can be read back.
std::vector<float> floats_of(const ggml_tensor * tensor, int64_t count) {
    if (tensor == nullptr || ggml_nelements(tensor) != count) {
        return {};
    }
    if (tensor->buffer == nullptr || tensor->buffer->iface.get_tensor == nullptr) {
        return {};
    }
    std::vector<float> values(count);
    if (tensor->type == GGML_TYPE_F32) {
        ggml_backend_tensor_get(tensor, values.data(), 0, ggml_nbytes(tensor));
        return values;
    }
    const ggml_to_float_t to_float = ggml_get_type_traits(tensor->type)->to_float;
    if (to_float == nullptr || is_repacked(tensor->buffer)) {
        return {};
    }
    std::vector<uint8_t> bytes(ggml_nbytes(tensor));
    ggml_backend_tensor_get(tensor, bytes.data(), 0, bytes.size());
    to_float(bytes.data(), values.data(), count);
    return values;
}

const float * data_or_null(const std::vector<float> & values) {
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

void set_routers(const llama_model &               model,
                 const std::vector<cached_layer> & layers,
                 const expert_arena_model *        files) {
    const uint32_t selection = selection_of(model.hparams);
    for (size_t index = 0; index < layers.size(); ++index) {
        const llama_layer & block = model.layers[layers[index].block];
        if (!layers[index].is_feed_forward || block.ffn_gate_inp == nullptr) {
            continue;
        }
        const int64_t       experts    = layers[index].experts;
        const int64_t       width      = block.ffn_gate_inp->ne[0];
        const ggml_tensor * input_norm = block.ffn_norm != nullptr ? block.ffn_norm : block.attn_post_norm;

        const std::vector<float> weights = floats_of(block.ffn_gate_inp, width * experts);
        const std::vector<float> bias    = floats_of(block.ffn_gate_inp_b, experts);
        const std::vector<float> gains   = floats_of(input_norm, width);

        // A softmax router is scored by its logits, and a bias that is meant for probabilities cannot be added to
        // those.
        std::vector<float> selection_bias;
        if (selection != EXPERT_ARENA_SELECT_LOGIT) {
            selection_bias = floats_of(block.ffn_exp_probs_b, experts);
        }

        expert_arena_router router = {};
        router.size                = sizeof(router);
        router.selection           = selection;
        router.width               = width;
        router.weights             = data_or_null(weights);
        router.bias                = data_or_null(bias);
        router.selection_bias      = data_or_null(selection_bias);
        router.input_gains         = data_or_null(gains);
        // A layer whose router is refused is simply not prefetched.
        expert_arena_model_set_router(files, index, &router);
    }
}

}  // namespace expert_cache
