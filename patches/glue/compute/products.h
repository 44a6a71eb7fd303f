// What the products of cached experts and of dense weights share, inside a CPU variant.
#pragma once

#include "expert_arena.h"
#include "ggml-cpu.h"
#include "ggml/src/ggml-cpu/ggml-cpu-impl.h"

namespace expert_cache {

constexpr int64_t kernel_tokens = 512;  // passed to a kernel at a time
constexpr int64_t many_tokens   = 8;    // from here on, a product is bound by arithmetic and not by memory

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

// Does this thread's share of turning a float input into `type`, row after row at the start of the work buffer.
inline void convert_input(const ggml_compute_params & thread, const ggml_tensor * input, ggml_type type) {
    GGML_ASSERT(input->type == GGML_TYPE_F32);
    const ggml_from_float_t convert    = ggml_get_type_traits_cpu(type)->from_float;
    const int64_t           block_size = ggml_blck_size(type);
    const size_t            row_bytes  = ggml_row_size(type, input->ne[0]);

    // Quantised blocks are independent, so threads can take whole rows. Other types are cut where ggml cuts them,
    // since their vector and scalar conversions need not agree.
    range rows   = { 0, input->ne[1] * input->ne[2] };
    range blocks = { 0, input->ne[0] / block_size };
    if (block_size > 1 && rows.size() >= thread.nth) {
        rows = share_of(thread, rows.size());
    } else {
        blocks = share_of(thread, blocks.size());
    }
    for (int64_t row = rows.first; row < rows.end; ++row) {
        const size_t  offset = row % input->ne[1] * input->nb[1] + row / input->ne[1] * input->nb[2];
        const float * from   = reinterpret_cast<const float *>(static_cast<const char *>(input->data) + offset);
        char *        to     = static_cast<char *>(thread.wdata) + row * row_bytes;
        convert(from + blocks.first * block_size, to + blocks.first * ggml_type_size(type), blocks.size() * block_size);
    }
}

}  // namespace expert_cache
