// What ggml's CPU back end calls, to hand nodes to the engine. Every thread of the graph makes the same call. Each CPU
// variant has its own copy, since the engine is lent that variant's routines.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ggml_cgraph;
struct ggml_compute_params;
struct ggml_tensor;

// Those that return a bool return false to leave the node to ggml.
bool expert_cache_compute(const struct ggml_compute_params * params, struct ggml_tensor * node);

// Returns how many nodes after this one it has computed too, and 0 if it has computed nothing.
int expert_cache_fuse(const struct ggml_compute_params * params, const struct ggml_cgraph * graph, int node);

// The whole of FLASH_ATTN_EXT, once ggml has chosen its way and has set the count of chunks to the number of threads.
bool expert_cache_attend(const struct ggml_compute_params * params, const struct ggml_tensor * node, bool is_tiled);

// One token's heads, over this thread's stretch of the cache. ggml then joins the threads' parts.
bool expert_cache_attend_to_stretch(const struct ggml_compute_params * params,
                                    const struct ggml_tensor *         node,
                                    int64_t                            first_position,
                                    int64_t                            end_position,
                                    float *                            parts,
                                    int64_t                            floats_per_head);

// Null unless it is one of the variant's functions that the engine asks for by name.
void * expert_cache_cpu_function(const char * name);

#ifdef __cplusplus
}
#endif
