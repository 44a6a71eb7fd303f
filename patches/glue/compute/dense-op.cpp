#include "compute/dense-op.h"

#include "compute/products.h"
#include "compute/stand-in.h"

#include <algorithm>

namespace expert_cache {
namespace {

constexpr int64_t row_grain         = 16;  // a cache line of outputs, and a whole number of any kernel's tiles
constexpr int64_t most_chunk_rows   = 256;
constexpr int64_t chunks_per_thread = 4;

void multiply_rows(const ggml_compute_params & thread, const stand_in & kernels, const ggml_tensor * op, range rows) {
    const ggml_tensor * weights     = op->src[0];
    const size_t        input_bytes = ggml_row_size(dot_type_of(op), weights->ne[0]);

    const void *         inputs[kernel_tokens];
    float *              outputs[kernel_tokens];
    expert_arena_product call = product_of(kernels.kernel(), weights, static_cast<const char *>(weights->data), rows);
    call.inputs               = inputs;
    call.outputs              = outputs;
    for (int64_t done = 0; done < op->ne[1]; done += call.tokens) {
        call.tokens = tokens_for_next_call(op->ne[1] - done);
        for (size_t token = 0; token < call.tokens; ++token) {
            char * column  = static_cast<char *>(op->data) + (done + token) * op->nb[1];
            inputs[token]  = static_cast<const char *>(thread.wdata) + (done + token) * input_bytes;
            outputs[token] = reinterpret_cast<float *>(column) + rows.first;
        }
        const expert_arena_status status = kernels.multiply(&call);
        GGML_ASSERT(status == EXPERT_ARENA_OK);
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
    GGML_ASSERT(ggml_row_size(dot_type, ggml_nelements(op->src[1])) <= params->wsize);
    convert_input(*params, op->src[1], dot_type);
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
        multiply_rows(*params, *kernels, op, { first_row, std::min(first_row + chunk_rows, rows) });
        first_row = ggml_threadpool_chunk_add(params->threadpool, 1) * chunk_rows;
    }
    return true;
}
