#include "compute/dense-op.h"

#include "compute/products.h"
#include "compute/stand-in.h"

#include <algorithm>

namespace expert_cache {
namespace {

constexpr int64_t line_rows   = 16;  // a cache line of outputs
// Of weights, for each thread. With more, one that is held up would keep the rest waiting for too long.
constexpr size_t  brief_bytes = 4 << 20;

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

size_t converted_bytes_of(const ggml_tensor * op) {
    return GGML_PAD(ggml_row_size(dot_type_of(op), ggml_nelements(op->src[1])), cache_line);
}

converted_input input_at(const ggml_tensor * op, const char * converted) {
    const ggml_type dot_type = dot_type_of(op);
    return { op->src[1], dot_type == GGML_TYPE_F32 ? nullptr : converted, ggml_row_size(dot_type, op->src[1]->ne[0]) };
}

bool is_brief(const ggml_compute_params & thread, const ggml_tensor * op) {
    const bool has_room = thread.nth * converted_bytes_of(op) <= thread.wsize;
    return has_room && ggml_nrows(op) < many_tokens && ggml_nbytes(op->src[0]) <= thread.nth * brief_bytes;
}

// Each thread converts the input for itself and takes a fixed share, so they need no barrier and share no counter.
void multiply_apart(const ggml_compute_params & thread, const stand_in & kernels, const ggml_tensor * op) {
    const range grains = share_of(thread, divide_up(op->ne[0], line_rows));
    if (grains.size() == 0) {
        return;
    }
    char *                own   = static_cast<char *>(thread.wdata) + thread.ith * converted_bytes_of(op);
    const converted_input input = input_at(op, own);
    if (input.converted != nullptr) {
        convert_rows(op->src[1], dot_type_of(op), { 0, ggml_nrows(op) }, own);
    }
    multiply_rows(kernels, op, input, { grains.first * line_rows, std::min(grains.end * line_rows, op->ne[0]) });
}

void multiply_by_chunk(const ggml_compute_params & thread, const stand_in & kernels, const ggml_tensor * op) {
    const converted_input input = input_at(op, static_cast<const char *>(thread.wdata));
    if (input.converted != nullptr) {
        GGML_ASSERT(input.row_bytes * ggml_nrows(op) <= thread.wsize);
        convert_input(thread, op->src[1], dot_type_of(op), arithmetic_with(kernels.kernels));
    }
    if (thread.ith == 0) {
        // Each thread starts with the chunk of its own number.
        ggml_threadpool_chunk_set(thread.threadpool, thread.nth);
    }
    ggml_barrier(thread.threadpool);

    const int64_t rows       = op->ne[0];
    const int64_t chunk_rows = rows_per_chunk(thread, rows);
    int64_t       first_row  = thread.ith * chunk_rows;
    while (first_row < rows) {
        multiply_rows(kernels, op, input, { first_row, std::min(first_row + chunk_rows, rows) });
        first_row = ggml_threadpool_chunk_add(thread.threadpool, 1) * chunk_rows;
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
    GGML_ASSERT(ggml_is_contiguous(op));
    if (is_brief(*params, op)) {
        multiply_apart(*params, *kernels, op);
    } else {
        multiply_by_chunk(*params, *kernels, op);
    }
    return true;
}
