// A large batch on a device: the union of its experts is gathered there, from L1 if they are in it, else from the arena.

#include "compute/session.h"
#include "device/front.h"
#include "device/tier.h"
#include "hooks/call-sites.h"
#include "load/model-cache.h"
#include "src/llama-model.h"

#include <algorithm>
#include <numeric>

namespace expert_cache {
namespace {

// CUDA's quantised kernels read this far past an expert, and must find no NaN there.
constexpr size_t overread_bytes = 512;

ggml_tensor * expert_in(ggml_context * views, ggml_tensor * experts, int64_t index) {
    ggml_tensor * one =
        ggml_view_2d(views, experts, experts->ne[0], experts->ne[1], experts->nb[1], index * experts->nb[2]);
    ggml_backend_view_init(one);
    return one;
}

}  // namespace

bool copy_to_device(ggml_backend_t      backend,
                    const ggml_tensor * weights,
                    ggml_tensor *       copy,
                    ggml_cgraph *       graph,
                    const llama_model & model) {
    const auto cache = model_cache::of(model);
    if (!cache) {
        return false;
    }
    if (source_of(weights) == nullptr) {
        return std::any_of(cache->fronts.begin(), cache->fronts.end(),
                           [&](const auto & rolled) { return rolled->enter(backend, weights); });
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

    session * const     experts = session::active();
    const place         where   = cache->locate(weights);
    const size_t        bytes   = weights->nb[2];
    ggml_tensor * const bank =
        cache->tier != nullptr ? cache->tier->bank_of(backend, where.layer, where.part) : nullptr;
    copied.assign(weights->ne[2], false);
    wave next;
    bool more = experts != nullptr && experts->begin_past(bank != nullptr ? cache->tier->handle : nullptr, where.layer,
                                                          1u << where.part, routing, ids.data());
    for (size_t expert = 0; more && expert < experts->lent_slots().size(); ++expert) {
        if (const int32_t slot = experts->lent_slots()[expert]; slot >= 0) {
            thread_local const ggml_context_ptr views(ggml_init({ 2 * ggml_tensor_overhead(), nullptr, true }));
            ggml_reset(views.get());
            ggml_backend_tensor_copy_async(backend, backend, expert_in(views.get(), bank, slot),
                                           expert_in(views.get(), copy, expert));
            copied[expert] = true;
        }
    }
    while (more && experts->next_wave(next)) {
        for (size_t i = 0; i < next.count; ++i) {
            if (const void * data = experts->wait(next.leases[i], where.part)) {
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

}  // namespace expert_cache
