/* One op, by ggml and by a kernel of the library, for a test to compare. */
#include <math.h>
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

static expert_arena_rows rows_of(const struct ggml_tensor *tensor, const void *start, size_t stride, size_t head_stride) {
    return (expert_arena_rows){sizeof(expert_arena_rows), tensor->type, start, tensor->ne[0], stride, head_stride};
}

/* `sizes` are the width, tokens, heads, KV heads and positions. Operands are by head first, and results by token.
 * `sinks` may be null. */
int both_attentions(uint32_t lanes, enum ggml_type type, const int *sizes, float softcap, const float *queries,
                    const void *keys, const void *values, const void *mask, const float *sinks, float *expected,
                    float *actual) {
    const int width = sizes[0], tokens = sizes[1], heads = sizes[2], kv_heads = sizes[3], positions = sizes[4];
    const float scale = 1 / sqrtf(width);
    struct ggml_context *ctx = ggml_init((struct ggml_init_params){.mem_size = 64 << 20});
    struct ggml_tensor *operands[] = {
        ggml_new_tensor_3d(ctx, GGML_TYPE_F32, width, tokens, heads),
        ggml_new_tensor_3d(ctx, type, width, positions, kv_heads),
        ggml_new_tensor_3d(ctx, type, width, positions, kv_heads),
        ggml_new_tensor_2d(ctx, GGML_TYPE_F16, positions, tokens),
    };
    const void *given[] = {queries, keys, values, mask};
    expert_arena_rows rows[4];
    for (int i = 0; i < 4; ++i) {
        memcpy(operands[i]->data, given[i], ggml_nbytes(operands[i]));
        rows[i] = rows_of(operands[i], given[i], operands[i]->nb[1], operands[i]->nb[2]);
    }
    struct ggml_tensor *result = ggml_flash_attn_ext(ctx, operands[0], operands[1], operands[2], operands[3], scale, 0, softcap);
    if (sinks) {
        ggml_flash_attn_ext_add_sinks(result, ggml_new_tensor_1d(ctx, GGML_TYPE_F32, heads));
        memcpy(result->src[4]->data, sinks, heads * sizeof(float));
    }
    struct ggml_cgraph *graph = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, result);
    const int failed = ggml_graph_compute_with_ctx(ctx, graph, 1) != GGML_STATUS_SUCCESS;
    memcpy(expected, result->data, ggml_nbytes(result));

    const expert_arena_rows outputs = rows_of(result, actual, result->nb[2], result->nb[1]);
    const expert_arena_attention attention = {
        .size = sizeof attention, .lanes = lanes, .order = EXPERT_ARENA_ATTEND_IN_STRANDS, .scale = scale,
        .softcap = softcap, .queries = rows, .keys = rows + 1, .values = rows + 2, .mask = rows + 3, .outputs = &outputs,
        .end_token = tokens, .end_head = heads, .heads_per_kv_head = heads / kv_heads, .end_position = positions,
        .sinks = sinks, .exp = expf, .tanh = tanhf,
    };
    static float scratch[1 << 15];
    const int status = expert_arena_attend(&attention, scratch, sizeof scratch / sizeof *scratch);
    ggml_free(ctx);
    return failed || status;
}
