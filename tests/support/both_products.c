/* One expert's product, by ggml's own op and by a kernel of the library, for a test to compare. */
#include <string.h>

#include "expert_arena.h"
#include "ggml-cpu.h"
#define GGML_COMMON_IMPL_C
#include "../src/ggml-common.h"

#define LEND(type, table) expert_arena_set_codebook(GGML_TYPE_##type, (const uint8_t *)table, sizeof table)

int lend_codebooks(void) {
    return LEND(IQ1_S, iq1s_grid) || LEND(IQ1_M, iq1s_grid) || LEND(IQ2_XXS, iq2xxs_grid) || LEND(IQ2_XS, iq2xs_grid) ||
           LEND(IQ2_S, iq2s_grid) || LEND(IQ3_XXS, iq3xxs_grid) || LEND(IQ3_S, iq3s_grid);
}

int both_products(uint32_t mode, enum ggml_type type, int rows, int width, int tokens, const void *weights,
                  const float *input, float *expected, float *actual) {
    struct ggml_context *ctx = ggml_init((struct ggml_init_params){.mem_size = 16 << 20});
    struct ggml_tensor *expert = ggml_new_tensor_3d(ctx, type, width, rows, 1);
    struct ggml_tensor *batch = ggml_new_tensor_3d(ctx, GGML_TYPE_F32, width, 1, tokens);
    struct ggml_tensor *ids = ggml_set_zero(ggml_new_tensor_2d(ctx, GGML_TYPE_I32, 1, tokens));
    struct ggml_tensor *result = ggml_mul_mat_id(ctx, expert, batch, ids);
    struct ggml_tensor *converted = ggml_cast(ctx, batch, ggml_get_type_traits_cpu(type)->vec_dot_type);
    memcpy(expert->data, weights, ggml_nbytes(expert));
    memcpy(batch->data, input, ggml_nbytes(batch));
    /* The quantiser leaves the sums of an all-zero block unwritten. */
    ggml_set_zero(converted);
    struct ggml_cgraph *graph = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, result);
    ggml_build_forward_expand(graph, converted);
    const int failed = ggml_graph_compute_with_ctx(ctx, graph, 1) != GGML_STATUS_SUCCESS;
    memcpy(expected, result->data, ggml_nbytes(result));

    const void *inputs[tokens];
    float *outputs[tokens];
    for (int token = 0; token < tokens; ++token) {
        inputs[token] = (const char *)converted->data + token * converted->nb[2];
        outputs[token] = actual + token * rows;
    }
    const expert_arena_product product = {sizeof product, mode, type, weights, rows, expert->nb[1], width, inputs, outputs, tokens};
    const int status = expert_arena_multiply(&product);
    ggml_free(ctx);
    return failed || status;
}
