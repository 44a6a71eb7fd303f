#include "compute/kernel-check.h"

#include "base/kernel-modes.h"
#include "compute/trial.h"
#include "expert_arena.h"

#define GGML_COMMON_IMPL_CPP
#include "ggml/src/ggml-common.h"

namespace expert_cache {
namespace {

// Uneven sizes, so that each of a kernel's tile shapes is met.
constexpr int64_t trial_rows     = 19;
constexpr int64_t trial_tokens[] = { 1, 2, 7, 8, 27 };

// The table of values that an IQ type's blocks index.
struct codebook {
    const void * table = nullptr;
    size_t       bytes = 0;
};

codebook codebook_of(ggml_type type) {
    switch (type) {
        case GGML_TYPE_IQ1_S:
        case GGML_TYPE_IQ1_M:
            return { iq1s_grid, sizeof(iq1s_grid) };
        case GGML_TYPE_IQ2_XXS:
            return { iq2xxs_grid, sizeof(iq2xxs_grid) };
        case GGML_TYPE_IQ2_XS:
            return { iq2xs_grid, sizeof(iq2xs_grid) };
        case GGML_TYPE_IQ2_S:
            return { iq2s_grid, sizeof(iq2s_grid) };
        case GGML_TYPE_IQ3_XXS:
            return { iq3xxs_grid, sizeof(iq3xxs_grid) };
        case GGML_TYPE_IQ3_S:
            return { iq3s_grid, sizeof(iq3s_grid) };
        default:
            return {};
    }
}

void fill_weights(ggml_tensor * weights, std::mt19937 & random) {
    const ggml_type type = weights->type;
    if (codebook_of(type).table == nullptr) {
        const std::vector<float> values = trial_values(ggml_nelements(weights), random);
        ggml_quantize_chunk(type, values.data(), weights->data, 0, weights->ne[1], weights->ne[0], nullptr);
        return;
    }
    // ggml takes seconds to set up its quantiser for these types.
    for (size_t offset = 0; offset < ggml_nbytes(weights); offset += ggml_type_size(type)) {
        draw_block(type, static_cast<uint8_t *>(weights->data) + offset, random);
    }
}

// Empty on failure.
std::vector<float> run_kernel(uint32_t kernel, const ggml_tensor * weights, const ggml_tensor * input) {
    const int64_t             rows   = weights->ne[1];
    const int64_t             tokens = input->ne[2];
    std::vector<float>        result(rows * tokens);
    std::vector<const void *> inputs;
    std::vector<float *>      outputs;
    for (int64_t token = 0; token < tokens; ++token) {
        inputs.push_back(static_cast<const char *>(input->data) + token * input->nb[2]);
        outputs.push_back(&result[token * rows]);
    }
    expert_arena_product product = {};
    product.size                 = sizeof(product);
    product.mode                 = kernel;
    product.format               = weights->type;
    product.weights              = weights->data;
    product.rows                 = rows;
    product.row_stride           = weights->nb[1];
    product.width                = weights->ne[0];
    product.inputs               = inputs.data();
    product.outputs              = outputs.data();
    product.tokens               = tokens;
    if (expert_arena_multiply(&product) != EXPERT_ARENA_OK) {
        return {};
    }
    return result;
}

// Runs ggml's own op and the kernel on the same bytes.
bool agrees(ggml_backend_t cpu, uint32_t kernel, weight_kind kind, ggml_type type, int64_t width, int64_t tokens) {
    const ggml_context_ptr owner(ggml_init({ 8 * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true }));
    const ggml_type        dot_type = ggml_blck_size(type) == 32 ? GGML_TYPE_Q8_0 : GGML_TYPE_Q8_K;

    ggml_context * ctx       = owner.get();
    ggml_tensor *  weights   = ggml_new_tensor_3d(ctx, type, width, trial_rows, 1);
    ggml_tensor *  input     = ggml_new_tensor_3d(ctx, GGML_TYPE_F32, width, 1, tokens);
    ggml_tensor *  ids       = ggml_new_tensor_2d(ctx, GGML_TYPE_I32, 1, tokens);
    ggml_tensor *  expected  = kind == weight_kind::experts ?
                                   ggml_mul_mat_id(ctx, weights, input, ids) :
                                   ggml_mul_mat(ctx, weights, ggml_reshape_2d(ctx, input, width, tokens));
    ggml_tensor *  converted = ggml_cast(ctx, input, dot_type);
    ggml_cgraph *  graph     = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, expected);
    ggml_build_forward_expand(graph, converted);
    const ggml_backend_buffer_ptr buffer(ggml_backend_alloc_ctx_tensors(ctx, cpu));
    if (!buffer) {
        return false;
    }

    // Clearing routes every token to expert 0.
    ggml_backend_buffer_clear(buffer.get(), 0);
    std::mt19937 random(tokens);
    fill_weights(weights, random);
    ggml_backend_tensor_set(input, trial_values(width * tokens, random).data(), 0, ggml_nbytes(input));
    if (ggml_backend_graph_compute(cpu, graph) != GGML_STATUS_SUCCESS) {
        return false;
    }
    const std::vector<float> actual = run_kernel(kernel, weights, converted);
    return !actual.empty() && is_good_enough(kernel, actual.data(), expected);
}

}  // namespace

std::string check_kernel(uint32_t kernel, weight_kind kind, ggml_type type, int64_t width) {
    const codebook values = codebook_of(type);
    if (values.table != nullptr) {
        // A refusal shows in the checks below.
        expert_arena_set_codebook(type, static_cast<const uint8_t *>(values.table), values.bytes);
    }
    if (expert_arena_has_kernel(kernel, type, width) != EXPERT_ARENA_OK) {
        return expert_arena_last_error();
    }
    const ggml_backend_ptr cpu = single_threaded_cpu();
    for (const int64_t tokens : trial_tokens) {
        if (!agrees(cpu.get(), kernel, kind, type, width, tokens)) {
            return std::string(kernel_names[kernel]) + " " + shortcoming_of(kernel);
        }
    }
    return "";
}

}  // namespace expert_cache
