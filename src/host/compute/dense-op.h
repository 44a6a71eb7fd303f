// MUL_MAT over dense weights, as ggml's CPU back end calls it. Every thread of the graph makes the same call.
#pragma once

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ggml_compute_params;
struct ggml_tensor;

// Computes the op if a kernel stands in for it.
bool expert_cache_mul_mat(const struct ggml_compute_params * params, struct ggml_tensor * op);

#ifdef __cplusplus
}
#endif
