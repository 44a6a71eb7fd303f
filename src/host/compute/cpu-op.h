// MUL_MAT_ID over cached experts, as ggml's CPU back end calls it. Every thread of the graph makes the same call.
#pragma once

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ggml_cgraph;
struct ggml_compute_params;
struct ggml_tensor;

// Computes the op if its experts are cached.
bool expert_cache_mul_mat_id(const struct ggml_compute_params * params, struct ggml_tensor * op);

// Computes a node and the next together, if they are cached products of one input, as gate and up are.
bool expert_cache_mul_mat_id_pair(const struct ggml_compute_params * params,
                                  const struct ggml_cgraph *         graph,
                                  int                                node);

// The same, if this node is an activation and the next is its cached product, as with down.
bool expert_cache_activate_and_mul_mat_id(const struct ggml_compute_params * params,
                                          const struct ggml_cgraph *         graph,
                                          int                                node);

#ifdef __cplusplus
}
#endif
