// SwiGLU by ggml's own routine, with each row converted while it is still in the CPU's cache, and with no barrier between.
#pragma once

#include "compute/products.h"
#include "ggml/src/ggml-impl.h"

// From vec.h, which would bring all of ggml's inline routines with it.
extern "C" void ggml_vec_swiglu_f32(int n, float * y, const float * x, const float * g);

namespace expert_cache {

inline bool is_swiglu_of_floats(const ggml_tensor * node) {
    const bool has_two_operands = node->src[1] != nullptr;
    return ggml_get_glu_op(node) == GGML_GLU_OP_SWIGLU && node->type == GGML_TYPE_F32 && has_two_operands &&
           ggml_is_3d(node);
}

// Does this thread's share of computing `swiglu`, and of quantising it to the start of the work buffer.
inline void activate_and_convert(const ggml_compute_params & thread, const ggml_tensor * swiglu, ggml_type type) {
    const range rows = share_of(thread, ggml_nrows(swiglu));
    for (int64_t row = rows.first; row < rows.end; ++row) {
        float * result = const_cast<float *>(row_of(swiglu, row));
        ggml_vec_swiglu_f32(swiglu->ne[0], result, row_of(swiglu->src[0], row), row_of(swiglu->src[1], row));
        convert_rows(swiglu, type, { row, row + 1 }, thread.wdata);
    }
}

}  // namespace expert_cache
