// What the products of cached experts and of dense weights share, inside a CPU variant.
#pragma once

#include "base/kernel-modes.h"
#include "expert_arena.h"
#include "ggml-cpu.h"
#include "ggml/src/ggml-cpu/ggml-cpu-impl.h"

#include <algorithm>

namespace expert_cache {

constexpr size_t  cache_line    = 64;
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

// How many rows a thread claims at a time, of so many in all. Each claim restarts the stream from memory, and has a
// kernel stage its inputs anew, so they are as long as leaves enough to share out.
inline int64_t rows_per_chunk(const ggml_compute_params & thread, int64_t all_rows) {
    constexpr int64_t least_rows        = 32;  // a whole number of any kernel's tiles
    constexpr int64_t most_rows         = 512;
    constexpr int64_t chunks_per_thread = 4;
    return std::clamp(all_rows / (thread.nth * chunks_per_thread) / least_rows * least_rows, least_rows, most_rows);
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

// Turns some of a float input's rows into `type`, each to its own place from `converted` on.
inline void convert_rows(const ggml_tensor * input, ggml_type type, range rows, void * converted) {
    GGML_ASSERT(input->type == GGML_TYPE_F32);
    const ggml_from_float_t convert   = ggml_get_type_traits_cpu(type)->from_float;
    const size_t            row_bytes = ggml_row_size(type, input->ne[0]);
    for (int64_t row = rows.first; row < rows.end; ++row) {
        convert(row_of(input, row), static_cast<char *>(converted) + row * row_bytes, input->ne[0]);
    }
}

// Quantised blocks are independent. Other types must be cut where ggml cuts them, since their vector and scalar
// conversions need not agree; and for that reason fast does not cut them.
inline bool can_convert_by_row(ggml_type type, arithmetic whose) {
    return ggml_is_quantized(type) || whose == arithmetic::fast;
}

// Does this thread's share of converting an input, to the start of the work buffer.
inline void convert_input(const ggml_compute_params & thread,
                          const ggml_tensor *         input,
                          ggml_type                   type,
                          arithmetic                  whose) {
    if (can_convert_by_row(type, whose)) {
        convert_rows(input, type, share_of(thread, ggml_nrows(input)), thread.wdata);
        return;
    }
    GGML_ASSERT(input->type == GGML_TYPE_F32);
    const ggml_from_float_t convert = ggml_get_type_traits_cpu(type)->from_float;
    const range             values  = share_of(thread, input->ne[0]);
    for (int64_t row = 0; row < ggml_nrows(input); ++row) {
        char * to = static_cast<char *>(thread.wdata) + ggml_row_size(type, row * input->ne[0] + values.first);
        convert(row_of(input, row) + values.first, to, values.size());
    }
}

}  // namespace expert_cache
