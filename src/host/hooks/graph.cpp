#include "hooks/graph.h"

#include "base/backends.h"
#include "base/library.h"
#include "compute/session.h"
#include "device/gather.h"
#include "load/buffer.h"
#include "load/model-cache.h"
#include "src/llama-graph.h"
#include "src/llama-model.h"
#include "src/llama-moe-cache.h"

namespace expert_cache {
namespace {

// The routes that say which experts `copy` needs, or null if it needs them all.
const ggml_tensor * routing_for(const ggml_tensor * copy, ggml_cgraph * split, const llama_model & model) {
    // This architecture passes through a layer again with other routes, and the scheduler reuses the copy.
    if (model.arch == LLM_ARCH_INKLING2_LOOP) {
        return nullptr;
    }
    if (ggml_graph_n_nodes(split) == 0) {
        return nullptr;
    }
    // The routes have been computed only if the product is the first node of its split.
    const ggml_tensor * first = ggml_graph_node(split, 0);
    if (first->op != GGML_OP_MUL_MAT_ID || first->src[0] != copy) {
        return nullptr;
    }
    return first->src[2];
}

// Returns false if `weights` is not the marker of a rolled layer.
bool enter_rolled_layer(const model_cache & cache, ggml_backend_t backend, const ggml_tensor * weights) {
    for (const auto & rolled : cache.fronts) {
        if (!rolled->has_marker(weights)) {
            continue;
        }
        if (session * experts = active_session()) {
            rolled->enter(*experts, backend, weights);
        }
        return true;
    }
    return false;
}

}  // namespace

void choose_kernels(const llama_model & model, ggml_cgraph * graph) {
    if (graph != nullptr && cache_of(model)) {
        check(expert_engine_mark(graph));
    }
}

bool is_decode(const llm_graph_context & graph) {
    return graph.n_outputs >= graph.n_tokens && graph.n_tokens <= options().longest_decode_batch;
}

void place_product(const llm_graph_context & graph, const ggml_tensor * weights, ggml_tensor * product) {
    if (graph.moe_cache == nullptr) {
        return;
    }
    const ggml_tensor * bank = graph.moe_cache->get_experts(weights);
    if (bank == nullptr || ggml_backend_buffer_get_type(weights->buffer) != buffer_type()) {
        return;
    }
    // A product that reads the bank is on the device already.
    const bool reads_bank    = product->src[0] != weights;
    const bool is_for_device = options().prefills_on_device || is_decode(graph);
    if (reads_bank || !is_for_device) {
        return;
    }
    ggml_backend_t backend = backend_for(graph.sched, ggml_backend_buffer_get_type(bank->buffer));
    if (ggml_backend_supports_op(backend, product)) {
        ggml_backend_sched_set_tensor_backend(graph.sched, product, backend);
    }
}

void roll_to_layer(const llm_graph_context & graph, const llama_model & model, ggml_tensor * input, int block) {
    const auto cache = cache_of(model);
    if (!cache) {
        return;
    }
    for (const auto & rolled : cache->fronts) {
        ggml_tensor * marker = rolled->marker_of(block);
        if (marker == nullptr) {
            continue;
        }
        // A device node that reads a weight in RAM starts a split, and so a call to copy_to_device().
        ggml_tensor * reader = ggml_cont(graph.ctx0, marker);
        ggml_backend_sched_set_tensor_backend(graph.sched, reader, backend_for(graph.sched, rolled->bank_type()));
        // The earlier layers go first, since they still need the banks.
        ggml_build_forward_expand(graph.gf, input);
        ggml_build_forward_expand(graph.gf, reader);
    }
}

bool copy_to_device(ggml_backend_t      backend,
                    const ggml_tensor * weights,
                    ggml_tensor *       copy,
                    ggml_cgraph *       split,
                    const llama_model & model) {
    const auto cache = cache_of(model);
    if (!cache) {
        return false;
    }
    if (!locate(weights)) {
        return enter_rolled_layer(*cache, backend, weights);
    }
    gather_request request = {};
    request.backend        = backend;
    request.weights        = weights;
    request.copy           = copy;
    request.routing        = routing_for(copy, split, model);
    request.tier           = cache->tier_on(backend);
    gather_experts(active_session(), request);
    return true;
}

}  // namespace expert_cache
