#include "compute/stand-ins.h"

#include "base/settings.h"
#include "compute/fast-promise.h"
#include "compute/kernels.h"
#include "compute/stand-in.h"
#include "ggml/src/ggml-impl.h"

#include <map>
#include <mutex>
#include <optional>

namespace expert_cache {
namespace {

// Repacked weights are not, nor is a device's memory.
bool is_plainly_in_ram(const ggml_tensor * tensor) {
    const ggml_tensor * root = tensor->view_src != nullptr ? tensor->view_src : tensor;
    return root->buffer != nullptr && ggml_backend_buffer_is_host(root->buffer);
}

// ggml then computes a transform of each row instead.
bool is_hinted(const ggml_tensor * product) {
    return ggml_get_op_params_i32(product, 1) != 0;
}

bool is_dense_product(const ggml_tensor * node) {
    const ggml_tensor * weights = node->src[0];
    const ggml_tensor * input   = node->src[1];

    const bool are_weights   = weights->op == GGML_OP_NONE && is_plainly_in_ram(weights);
    const bool is_float_rows = input->type == GGML_TYPE_F32 && input->nb[0] == sizeof(float);
    if (is_hinted(node) || !are_weights || !is_float_rows || !ggml_is_3d(input)) {
        return false;
    }
    // Only these have been held to ggml's bits.
    const bool is_plain = ggml_is_quantized(weights->type) && ggml_is_matrix(weights) && ggml_is_matrix(input);
    return is_plain || options().is_fast();
}

// With no ALiBi, and one mask for all heads.
bool is_plain_attention(const ggml_tensor * node) {
    const ggml_tensor * keys   = node->src[1];
    const ggml_tensor * values = node->src[2];
    const ggml_tensor * mask   = node->src[3];

    const bool has_plain_mask = mask != nullptr && mask->type == GGML_TYPE_F16 && mask->ne[2] == 1;
    const bool has_alibi      = ggml_get_op_params_f32(node, 1) > 0.0f;
    const bool is_on_device =
        keys->view_src != nullptr && keys->view_src->buffer != nullptr && !is_plainly_in_ram(keys);
    const bool has_one_layout = node->src[0]->type == GGML_TYPE_F32 && keys->ne[2] == values->ne[2];
    return has_plain_mask && !has_alibi && !is_on_device && has_one_layout;
}

// One weight for each of a token's rows. The op itself looks at the nodes that follow.
bool weighs_experts(const ggml_tensor * node) {
    const ggml_tensor * outputs = node->src[0];
    const ggml_tensor * weights = node->src[1];

    const bool are_floats = outputs->type == GGML_TYPE_F32 && weights->type == GGML_TYPE_F32;
    const bool are_packed = ggml_is_contiguous(outputs) && ggml_is_contiguous(weights) && ggml_is_3d(outputs);
    const bool is_by_row  = weights->ne[0] == 1 && weights->ne[1] == outputs->ne[1] && weights->ne[2] == outputs->ne[2];
    const bool has_ranks  = outputs->ne[1] > 1 && outputs->ne[1] <= EXPERT_ARENA_MAX_EXPERTS_PER_LAYER;
    return are_floats && are_packed && is_by_row && has_ranks && !ggml_is_empty(node);
}

std::optional<kernel_table> kernels_for(const ggml_tensor * node) {
    if (node->op == GGML_OP_MUL_MAT && is_dense_product(node)) {
        return verified_kernels(node->src[0], weight_kind::dense);
    }
    if (node->op == GGML_OP_FLASH_ATTN_EXT && is_plain_attention(node)) {
        const ggml_tensor * keys        = node->src[1];
        const ggml_tensor * values      = node->src[2];
        const bool          has_softcap = ggml_get_op_params_f32(node, 2) != 0.0f;
        const bool          has_sinks   = node->src[4] != nullptr;
        return verified_kernels({ keys->type, values->type, keys->ne[0], values->ne[0], has_softcap, has_sinks });
    }
    if (node->op == GGML_OP_MUL && weighs_experts(node)) {
        // Single products and sums round one way on any CPU, so there is nothing to check.
        return in_every_mode_but_baseline(EXPERT_ARENA_KERNEL_HOISTED);
    }
    return std::nullopt;
}

const stand_in * stand_in_with(const kernel_table & kernels) {
    // Global: graphs point at these, and nothing tells when a graph has gone.
    static std::map<kernel_table, stand_in> known;
    static std::mutex                       mutex;

    const stand_in              made = { &kernel_mode(), kernels, expert_arena_multiply, expert_arena_attend,
                                         expert_arena_sum_experts };
    std::lock_guard<std::mutex> lock(mutex);
    return &known.try_emplace(kernels, made).first->second;
}

// ggml's own products and attention round by the size of the batch, or by the number of threads.
bool breaks_fasts_promise(const ggml_tensor * node) {
    const bool is_product = node->op == GGML_OP_MUL_MAT && !is_hinted(node);
    return (is_product || node->op == GGML_OP_FLASH_ATTN_EXT) && stand_in_for(node) == nullptr;
}

std::string describe_uncovered(const ggml_tensor * node) {
    if (node->op != GGML_OP_FLASH_ATTN_EXT) {
        return std::string("it does not cover the product ") + node->name + " (see -fa, or else the architecture)";
    }
    const ggml_tensor * keys = node->src[1];
    return std::string("it does not cover attention to ") + ggml_type_name(keys->type) + " keys, " +
           std::to_string(keys->ne[0]) + " wide, and " + ggml_type_name(node->src[2]->type) +
           " values (see -ctk and -ctv)";
}

}  // namespace

void mark_stand_ins(ggml_cgraph * graph) {
    for (int index = 0; index < ggml_graph_n_nodes(graph); ++index) {
        ggml_tensor * node = ggml_graph_node(graph, index);
        if (const std::optional<kernel_table> kernels = kernels_for(node)) {
            set_stand_in(node, stand_in_with(*kernels));
        }
        if (options().is_fast() && breaks_fasts_promise(node)) {
            note_that_fast_may_vary(describe_uncovered(node));
        }
    }
}

}  // namespace expert_cache
