// The sum of a token's experts, as ggml's CPU back end calls it. Every thread of the graph makes the same call.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

struct ggml_cgraph;
struct ggml_compute_params;

// If this node multiplies experts' outputs by their weights, and the nodes after it only add those up, this computes
// them all in one go. Returns how many nodes after this one it has computed.
int expert_cache_sum_experts(const struct ggml_compute_params * params, const struct ggml_cgraph * graph, int node);

#ifdef __cplusplus
}
#endif
