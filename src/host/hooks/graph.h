// What llama.cpp calls as it builds and schedules a graph. For a model without the cache, these do
// nothing.
#pragma once

#include "ggml-backend.h"

struct llama_model;
struct llm_graph_context;

namespace expert_cache {

// Sends a product of cached experts to its layer's device, if that is where batches of its kind are computed.
void place_product(const llm_graph_context & graph, const ggml_tensor * weights, ggml_tensor * product);

// As a layer's graph begins, for FRONT rolling. `input` is all that earlier layers leave for it.
void roll_to_layer(const llm_graph_context & graph, const llama_model & model, ggml_tensor * input, int block);

// The scheduler's copy callback, for weights in RAM that a device needs. Returns false if they are not the cache's.
bool copy_to_device(ggml_backend_t      backend,
                    const ggml_tensor * weights,
                    ggml_tensor *       copy,
                    ggml_cgraph *       split,
                    const llama_model & model);

// Once a graph is built. The CPU then computes what it can of the rest of the model with the library's kernels.
void choose_kernels(const llama_model & model, ggml_cgraph * graph);

// Whether a batch is decode, rather than prefill.
bool is_decode(const llm_graph_context & graph);

}  // namespace expert_cache
