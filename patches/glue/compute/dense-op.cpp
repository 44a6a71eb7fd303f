#include "compute/dense-op.h"

#include "compute/products.h"
#include "compute/stand-in.h"

#include <algorithm>

namespace expert_cache {
namespace {

constexpr int64_t row_grain         = 32;  // whole cache lines of outputs, and a whole number of any kernel's tiles
constexpr int64_t most_chunk_rows   = 256;
constexpr int64_t chunks_per_thread = 4;

// Floats that need no converting stay where they are.
struct converted_input {
    const ggml_tensor * floats;
    const char *        converted;
    size_t              row_bytes;

    const void * row(int64_t index) const {
        return converted != nullptr ? converted + index * row_bytes : static_cast<const void *>(row_of(floats, index));
    }
};

// An input may have several matrices, and the weights then have one for each, or for each run of them.
void multiply_rows(const stand_in & kernels, const ggml_tensor * op, const converted_input & input, range rows) {
    const ggml_tensor * weights  = op->src[0];
    const int64_t       matrices = weights->ne[2];
    const int64_t       tokens   = op->ne[1] * op->ne[2] / matrices;

    const void *   inputs[kernel_tokens];
    float *        columns[kernel_tokens];
    matrix_product product = { weights, nullptr, inputs, columns, 0 };
    for (int64_t matrix = 0; matrix < matrices; ++matrix) {
        product.weights = static_cast<const char *>(weights->data) + matrix * weights->nb[2];
        for (int64_t done = 0; done < tokens; done += product.tokens) {
            product.tokens = tokens_for_next_call(tokens - done);
            for (int64_t token = 0; token < product.tokens; ++token) {
                const int64_t index = matrix * tokens + done + token;
                inputs[token]       = input.row(index);
                columns[token]      = static_cast<float *>(op->data) + index * op->ne[0];
            }
            if (kernels.kernel() == row_by_row_kernel) {
                multiply_with_ggml(product, rows);
                continue;
            }
            multiply_with_kernel(product, rows, kernels.kernel(), [&](const expert_arena_product & call) {
                const expert_arena_status status = kernels.multiply(&call);
                GGML_ASSERT(status == EXPERT_ARENA_OK);
            });
        }
    }
}

}  // namespace
}  // namespace expert_cache

bool expert_cache_mul_mat(const ggml_compute_params * params, ggml_tensor * op) {
    using namespace expert_cache;
    const stand_in * kernels = stand_in_for(op);
    if (kernels == nullptr || params->use_ref) {
        return false;
    }
    const ggml_type dot_type = dot_type_of(op);
    converted_input input = { op->src[1], nullptr, ggml_row_size(dot_type, op->src[1]->ne[0]) };
    GGML_ASSERT(ggml_is_contiguous(op));
    if (dot_type != GGML_TYPE_F32) {
        GGML_ASSERT(ggml_row_size(dot_type, ggml_nelements(op->src[1])) <= params->wsize);
        convert_input(*params, op->src[1], dot_type, arithmetic_with(kernels->kernels));
        input.converted = static_cast<const char *>(params->wdata);
    }
    if (params->ith == 0) {
        // Each thread starts with the chunk of its own number.
        ggml_threadpool_chunk_set(params->threadpool, params->nth);
    }
    ggml_barrier(params->threadpool);

    const int64_t rows       = op->ne[0];
    const int64_t even_rows  = rows / (params->nth * chunks_per_thread) / row_grain * row_grain;
    const int64_t chunk_rows = std::clamp(even_rows, row_grain, most_chunk_rows);
    int64_t       first_row  = params->ith * chunk_rows;
    while (first_row < rows) {
        multiply_rows(*kernels, op, input, { first_row, std::min(first_row + chunk_rows, rows) });
        first_row = ggml_threadpool_chunk_add(params->threadpool, 1) * chunk_rows;
    }
    return true;
}
