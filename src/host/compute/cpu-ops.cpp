#include "compute/cpu-ops.h"

#include "engine.h"
#include "ggml-cpu.h"
#include "ggml/src/ggml-cpu/ggml-cpu-impl.h"
#include "ggml/src/ggml-cpu/tiled/tiled.h"
#include "ggml/src/ggml-impl.h"

#include <cmath>
#include <cstring>

// From vec.h, which would bring all of ggml's inline routines with it.
extern "C" void ggml_vec_swiglu_f32(int n, float * y, const float * x, const float * g);

namespace {

bool multiply_tiled(const void * params, ggml_tensor * op, const int32_t * uses, size_t count, char * scratch) {
    const auto * thread = static_cast<const ggml_compute_params *>(params);
    return ggml_compute_forward_mul_mat_id_tiled(thread, op, 0, count, uses, scratch);
}

expert_engine_ggml_thread thread_of(const ggml_compute_params * params) {
    expert_engine_ggml_thread caller;
    caller.number         = params->ith;
    caller.count          = params->nth;
    caller.work           = params->wdata;
    caller.work_bytes     = params->wsize;
    caller.is_reference   = params->use_ref;
    caller.pool           = params->threadpool;
    caller.params         = params;
    caller.barrier        = ggml_barrier;
    caller.set_chunk      = ggml_threadpool_chunk_set;
    caller.add_chunk      = ggml_threadpool_chunk_add;
    caller.tiled_bytes    = ggml_tiled_wdata_size;
    caller.multiply_tiled = multiply_tiled;
    caller.exp            = expf;
    caller.tanh           = tanhf;
    return caller;
}

// An op has no way to fail, and its other threads may be waiting at a barrier. Faults of reads do not come this way.
int checked(int result) {
    if (result < 0) {
        GGML_ABORT("%s", expert_arena_last_error());
    }
    return result;
}

}  // namespace

bool expert_cache_compute(const ggml_compute_params * params, ggml_tensor * node) {
    if (node->op != GGML_OP_MUL_MAT && node->op != GGML_OP_MUL_MAT_ID && node->op != GGML_OP_FLASH_ATTN_EXT) {
        return false;
    }
    const expert_engine_ggml_thread caller = thread_of(params);
    return checked(expert_engine_compute(&caller, node));
}

int expert_cache_fuse(const ggml_compute_params * params, const ggml_cgraph * graph, int node) {
    const ggml_op op = graph->nodes[node]->op;
    if (op != GGML_OP_MUL_MAT_ID && op != GGML_OP_GLU && op != GGML_OP_MUL) {
        return 0;
    }
    const expert_engine_ggml_thread caller   = thread_of(params);
    const expert_engine_upcoming    upcoming = { graph, node, graph->n_nodes - node, graph->nodes + node,
                                                 ggml_node_get_use_count };
    return checked(expert_engine_fuse(&caller, &upcoming));
}

bool expert_cache_attend(const ggml_compute_params * params, const ggml_tensor * node, bool is_tiled) {
    const expert_engine_ggml_thread caller = thread_of(params);
    return checked(expert_engine_attend(&caller, node, is_tiled));
}

bool expert_cache_attend_to_stretch(const ggml_compute_params * params,
                                    const ggml_tensor *         node,
                                    int64_t                     first_position,
                                    int64_t                     end_position,
                                    float *                     parts,
                                    int64_t                     floats_per_head) {
    const expert_engine_ggml_thread caller = thread_of(params);
    return checked(
        expert_engine_attend_to_stretch(&caller, node, first_position, end_position, parts, floats_per_head));
}

void * expert_cache_cpu_function(const char * name) {
    if (std::strcmp(name, "ggml_get_type_traits_cpu") == 0) {
        return reinterpret_cast<void *>(ggml_get_type_traits_cpu);
    }
    if (std::strcmp(name, "ggml_vec_swiglu_f32") == 0) {
        return reinterpret_cast<void *>(ggml_vec_swiglu_f32);
    }
    return nullptr;
}
