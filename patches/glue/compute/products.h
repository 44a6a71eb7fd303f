// What the products of cached experts and of dense weights share, inside a CPU variant.
#pragma once

#include "base/kernel-modes.h"
#include "expert_arena.h"
#include "ggml-cpu.h"
#include "ggml/src/ggml-cpu/ggml-cpu-impl.h"

#include <algorithm>

namespace expert_cache {

constexpr int64_t kernel_tokens = 512;  // passed to a kernel at a time
constexpr int64_t many_tokens   = 8;    // from here on, a product is bound by arithmetic and not by memory

enum class arithmetic { host, fast };

// No other mode can be chosen in a process that has fast's kernels.
inline arithmetic arithmetic_with(const kernel_table & kernels) {
    return kernels[fast_kernel] != baseline_kernel ? arithmetic::fast : arithmetic::host;
}

inline int64_t divide_up(int64_t total, int64_t parts) {
    return (total + parts - 1) / parts;
}

struct range {
    int64_t first;
    int64_t end;

    int64_t size() const { return end - first; }
};

inline range share_of(const ggml_compute_params & thread, int64_t total) {
    return { total * thread.ith / thread.nth, total * (thread.ith + 1) / thread.nth };
}

inline ggml_type dot_type_of(const ggml_tensor * op) {
    return ggml_get_type_traits_cpu(op->src[0]->type)->vec_dot_type;
}

// Half-size steps leave a long last call. A short one would round as a small batch does, unlike ggml's op.
inline int64_t tokens_for_next_call(int64_t left) {
    return left > kernel_tokens ? kernel_tokens / 2 : left;
}

// For some rows of a matrix that is shaped as `shape` and starts at `weights`. It has no tokens yet.
inline expert_arena_product product_of(uint32_t kernel, const ggml_tensor * shape, const char * weights, range rows) {
    expert_arena_product call = {};
    call.size                 = sizeof(call);
    call.mode                 = kernel;
    call.format               = shape->type;
    call.weights              = weights + rows.first * shape->nb[1];
    call.rows                 = rows.size();
    call.row_stride           = shape->nb[1];
    call.width                = shape->ne[0];
    return call;
}

// One matrix, and all that it multiplies.
struct matrix_product {
    const ggml_tensor *  shape;
    const char *         weights;
    const void * const * inputs;
    float * const *      columns;
    int64_t              tokens;

    const char * row(int64_t index) const { return weights + index * shape->nb[1]; }
};

inline void multiply_with_ggml(const matrix_product & product, range rows) {
    // So many bytes of weights stay in the CPU's nearest cache, across the tokens.
    constexpr int64_t tile_bytes = 24 * 1024;

    const ggml_vec_dot_t dot       = ggml_get_type_traits_cpu(product.shape->type)->vec_dot;
    const int64_t        width     = product.shape->ne[0];
    const int64_t        tile_rows = std::max<int64_t>(1, tile_bytes / product.shape->nb[1]);
    for (int64_t tile = rows.first; tile < rows.end; tile += tile_rows) {
        const int64_t tile_end = std::min(tile + tile_rows, rows.end);
        for (int64_t token = 0; token < product.tokens; ++token) {
            for (int64_t row = tile; row < tile_end; ++row) {
                dot(width, product.columns[token] + row, 0, product.row(row), 0, product.inputs[token], 0, 1);
            }
        }
    }
}

// `call_library` is given each expert_arena_product.
template <typename caller>
void multiply_with_kernel(const matrix_product & product, range rows, uint32_t kernel, const caller & call_library) {
    float *              outputs[kernel_tokens];
    expert_arena_product call = product_of(kernel, product.shape, product.weights, rows);
    call.outputs              = outputs;

    int64_t done = 0;
    while (done < product.tokens) {
        const int64_t tokens = tokens_for_next_call(product.tokens - done);
        for (int64_t token = 0; token < tokens; ++token) {
            outputs[token] = product.columns[done + token] + rows.first;
        }
        call.inputs = product.inputs + done;
        call.tokens = tokens;
        call_library(call);
        done += tokens;
    }
}

// Of a tensor of floats with up to three dimensions.
inline const float * row_of(const ggml_tensor * tensor, int64_t index) {
    const size_t offset = index % tensor->ne[1] * tensor->nb[1] + index / tensor->ne[1] * tensor->nb[2];
    return reinterpret_cast<const float *>(static_cast<const char *>(tensor->data) + offset);
}

// Does this thread's share of turning a float input into `type`, row after row at the start of the work buffer.
inline void convert_input(const ggml_compute_params & thread, const ggml_tensor * input, ggml_type type, arithmetic whose) {
    GGML_ASSERT(input->type == GGML_TYPE_F32);
    const ggml_from_float_t convert    = ggml_get_type_traits_cpu(type)->from_float;
    const int64_t           block_size = ggml_blck_size(type);
    const size_t            row_bytes  = ggml_row_size(type, input->ne[0]);

    // Quantised blocks are independent, so threads can take whole rows. Other types are cut where ggml cuts them,
    // since their vector and scalar conversions need not agree. For the same reason, fast does not cut them.
    range rows   = { 0, input->ne[1] * input->ne[2] };
    range blocks = { 0, input->ne[0] / block_size };
    const bool takes_rows = block_size > 1 ? rows.size() >= thread.nth : whose == arithmetic::fast;
    if (takes_rows) {
        rows = share_of(thread, rows.size());
    } else {
        blocks = share_of(thread, blocks.size());
    }
    for (int64_t row = rows.first; row < rows.end; ++row) {
        const float * from = row_of(input, row);
        char *        to     = static_cast<char *>(thread.wdata) + row * row_bytes;
        convert(from + blocks.first * block_size, to + blocks.first * ggml_type_size(type), blocks.size() * block_size);
    }
}

}  // namespace expert_cache
