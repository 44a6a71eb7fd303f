// Op offload: a large batch's experts are copied from the arena to a device, which computes them.

#include "../src/llama-model.h"
#include "call-sites.h"
#include "session.h"

#include <algorithm>
#include <numeric>

namespace expert_cache {
namespace {

// CUDA's quantised kernels read this far past an expert, and must find no NaN there.
constexpr size_t overread_bytes = 512;

} // namespace

bool copy_to_device(ggml_backend_t backend, const ggml_tensor * weights, ggml_tensor * copy, ggml_cgraph * graph, const llama_model & model) {
    const tensor_source * source = source_of(weights);
    if (source == nullptr) {
        return false;
    }
    thread_local std::vector<int32_t> ids;
    thread_local std::vector<bool>    copied;
    static const char                 zeros[overread_bytes] = {};

    // The routes are known only if the op starts its split, and suffice only if no later pass reuses the copy.
    const ggml_tensor * op      = ggml_graph_n_nodes(graph) > 0 ? ggml_graph_node(graph, 0) : nullptr;
    ggml_tensor         all     = {};
    const ggml_tensor * routing = &all;
    if (op != nullptr && op->op == GGML_OP_MUL_MAT_ID && op->src[0] == copy && model.arch != LLM_ARCH_INKLING2_LOOP) {
        routing = op->src[2];
        if (ggml_is_empty(routing)) {
            return true;
        }
        ids.resize(ggml_nbytes(routing) / sizeof(int32_t));
        ggml_backend_tensor_get_async(backend, routing, ids.data(), 0, ggml_nbytes(routing));
        ggml_backend_synchronize(backend);
    } else {
        ids.resize(weights->ne[2]);
        std::iota(ids.begin(), ids.end(), 0);
        all.ne[0] = 1;
        all.ne[1] = weights->ne[2];
        all.nb[0] = all.nb[1] = sizeof(int32_t);
    }

    stream &     experts = source->current_stream();
    const place  where   = source->locate(weights);
    const size_t bytes   = weights->nb[2];
    copied.assign(weights->ne[2], false);
    wave next;
    bool more = experts.begin(where.layer, 1u << where.part, routing, ids.data());
    while (more && experts.next_wave(next)) {
        for (size_t i = 0; i < next.count; ++i) {
            if (const void * data = experts.wait(next.leases[i], where.part)) {
                ggml_backend_tensor_set_async(backend, copy, data, next.leases[i].expert * bytes, bytes);
                copied[next.leases[i].expert] = true;
            }
        }
        // The next wave may overwrite these slots.
        ggml_backend_synchronize(backend);
        more = next.remaining > 0;
    }
    if (more || std::none_of(copied.begin(), copied.end(), [](bool was) { return was; })) {
        // A failure or a rehearsal. The op still runs, and must not meet stale bytes that read as NaN.
        ggml_backend_tensor_memset(copy, 0, 0, ggml_nbytes(copy));
        return true;
    }
    for (size_t expert = 1; expert < copied.size(); ++expert) {
        if (copied[expert - 1] && !copied[expert]) {
            ggml_backend_tensor_set_async(backend, copy, zeros, expert * bytes, std::min(bytes, overread_bytes));
        }
    }
    return true;
}

} // namespace expert_cache
