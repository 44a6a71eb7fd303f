#include "compute/sum-op.h"

#include "compute/products.h"
#include "compute/stand-in.h"
#include "ggml/src/ggml-impl.h"

namespace expert_cache {
namespace {

bool is_used_only(const ggml_cgraph * graph, int node, int64_t uses) {
    const bool is_output = (graph->nodes[node]->flags & GGML_TENSOR_FLAG_OUTPUT) != 0;
    return !is_output && ggml_node_get_use_count(graph, node) == uses;
}

bool is_view_of_rank(const ggml_tensor * view, const ggml_tensor * weighted, int64_t rank) {
    const bool has_its_shape = view->ne[0] == weighted->ne[0] && view->ne[1] == weighted->ne[2] && ggml_is_matrix(view);
    const bool has_its_place = view->view_offs == rank * weighted->nb[1] && view->nb[1] == weighted->nb[2];
    return view->op == GGML_OP_VIEW && view->src[0] == weighted && has_its_shape && has_its_place;
}

// llama.cpp follows the product with a view of each rank, and then adds those from first to last. Null if it has not.
ggml_tensor * sum_after(const ggml_cgraph * graph, int node) {
    const ggml_tensor * weighted = graph->nodes[node];
    const int           ranks    = weighted->ne[1];
    if (node + 2 * ranks > graph->n_nodes || !is_used_only(graph, node, ranks)) {
        return nullptr;
    }
    for (int rank = 0; rank < ranks; ++rank) {
        const int view = node + 1 + rank;
        if (!is_view_of_rank(graph->nodes[view], weighted, rank) || !is_used_only(graph, view, 1)) {
            return nullptr;
        }
    }
    ggml_tensor * sum = graph->nodes[node + 1];
    for (int rank = 1; rank < ranks; ++rank) {
        ggml_tensor * next = graph->nodes[node + ranks + rank];
        const bool    adds_it =
            next->op == GGML_OP_ADD && next->src[0] == sum && next->src[1] == graph->nodes[node + 1 + rank];
        const bool is_inner = rank + 1 < ranks;
        if (!adds_it || (is_inner && !is_used_only(graph, node + ranks + rank, 1))) {
            return nullptr;
        }
        sum = next;
    }
    return sum;
}

bool overlap(const ggml_tensor * one, const ggml_tensor * other) {
    const uintptr_t one_start   = uintptr_t(one->data);
    const uintptr_t other_start = uintptr_t(other->data);
    return one_start < other_start + ggml_nbytes(other) && other_start < one_start + ggml_nbytes(one);
}

}  // namespace
}  // namespace expert_cache

int expert_cache_sum_experts(const ggml_compute_params * params, const ggml_cgraph * graph, int node) {
    using namespace expert_cache;
    const ggml_tensor * weighted = graph->nodes[node];
    const stand_in *    kernels  = stand_in_for(weighted);
    if (kernels == nullptr) {
        return 0;
    }
    const ggml_tensor * outputs = weighted->src[0];
    const ggml_tensor * weights = weighted->src[1];
    const ggml_tensor * sum     = sum_after(graph, node);
    // The allocator may have given the sum the memory of operands that ggml would be done with by then.
    if (sum == nullptr || overlap(sum, outputs) || ggml_nbytes(weights) > params->wsize) {
        return 0;
    }
    const int64_t width  = weighted->ne[0];
    const int64_t ranks  = weighted->ne[1];
    const range   tokens = share_of(*params, weighted->ne[2]);

    const float * all_weights = static_cast<const float *>(weights->data);
    if (overlap(sum, weights)) {
        float * kept = static_cast<float *>(params->wdata);
        std::memcpy(kept + tokens.first * ranks, all_weights + tokens.first * ranks,
                    tokens.size() * ranks * sizeof(float));
        all_weights = kept;
        ggml_barrier(params->threadpool);
    }
    for (int64_t token = tokens.first; token < tokens.end; ++token) {
        const float * its_outputs = static_cast<const float *>(outputs->data) + token * ranks * width;
        float *       its_sum     = static_cast<float *>(sum->data) + token * width;

        const expert_arena_status status =
            kernels->sum_experts(its_outputs, all_weights + token * ranks, ranks, width, its_sum);
        GGML_ASSERT(status == EXPERT_ARENA_OK);
    }
    return 2 * ranks - 1;
}
