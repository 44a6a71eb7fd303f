#include "compute/attention-check.h"

#include "compute/stand-in.h"
#include "compute/trial.h"

#include <cmath>

namespace expert_cache {
namespace {

constexpr int64_t trial_heads    = 4;
constexpr int64_t trial_kv_heads = 2;
constexpr float   trial_softcap  = 30.0f;

struct trial {
    int64_t tokens;
    int64_t positions;
};

// ggml splits the cache for the first, goes by position for the second, and by tile for the last.
constexpr trial trials[] = {
    { 1,  530 },
    { 60, 70  },
    { 66, 200 },
};

void fill(ggml_tensor * tensor, const std::vector<float> & values) {
    ggml_quantize_chunk(tensor->type, values.data(), tensor->data, 0, ggml_nrows(tensor), tensor->ne[0], nullptr);
}

// The first tile is all visible. After it there is a mix of visible, hidden and biased positions.
std::vector<float> trial_mask(const trial & sizes, std::mt19937 & random) {
    constexpr float choices[] = { 0.0f, 0.0f, -INFINITY, -1.37f };

    std::vector<float> mask(sizes.tokens * sizes.positions, 0.0f);
    for (size_t i = 0; i < mask.size(); ++i) {
        if (i % sizes.positions >= 64) {
            mask[i] = choices[random() % std::size(choices)];
        }
    }
    return mask;
}

// Runs one op twice, with and without the stand-in.
bool agrees(ggml_backend_t cpu, const stand_in & kernels, const attention_kind & kind, const trial & sizes) {
    const ggml_context_ptr owner(ggml_init({ 8 * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true }));

    ggml_context * ctx     = owner.get();
    ggml_tensor *  queries = ggml_new_tensor_3d(ctx, GGML_TYPE_F32, kind.key_width, sizes.tokens, trial_heads);
    ggml_tensor *  keys    = ggml_new_tensor_3d(ctx, kind.key_type, kind.key_width, sizes.positions, trial_kv_heads);
    ggml_tensor *  values = ggml_new_tensor_3d(ctx, kind.value_type, kind.value_width, sizes.positions, trial_kv_heads);
    ggml_tensor *  mask   = ggml_new_tensor_2d(ctx, GGML_TYPE_F16, sizes.positions, sizes.tokens);
    ggml_tensor *  sinks  = ggml_new_tensor_1d(ctx, GGML_TYPE_F32, trial_heads);
    ggml_cgraph *  graph  = ggml_new_graph(ctx);

    // Scores then spread over a few units, so that many positions have weight.
    const float   scale   = 0.3f / std::sqrt(float(kind.key_width));
    const float   softcap = kind.has_softcap ? trial_softcap : 0.0f;
    ggml_tensor * results[2];
    for (ggml_tensor *& result : results) {
        result = ggml_flash_attn_ext(ctx, queries, keys, values, mask, scale, 0.0f, softcap);
        ggml_flash_attn_ext_add_sinks(result, kind.has_sinks ? sinks : nullptr);
        ggml_build_forward_expand(graph, result);
    }
    set_stand_in(results[1], &kernels);
    const ggml_backend_buffer_ptr buffer(ggml_backend_alloc_ctx_tensors(ctx, cpu));
    if (!buffer) {
        return false;
    }

    std::mt19937 random(sizes.tokens);
    for (ggml_tensor * tensor : { queries, keys, values }) {
        fill(tensor, trial_values(ggml_nelements(tensor), random));
    }
    fill(mask, trial_mask(sizes, random));
    // A sink rounds in one way below the largest score and in another above, and shows most when it is near.
    fill(sinks, { 2.1f, 6.4f, 8.3f, 10.2f });
    if (ggml_backend_graph_compute(cpu, graph) != GGML_STATUS_SUCCESS) {
        return false;
    }
    return is_good_enough(*kernels.mode, static_cast<const float *>(results[1]->data), results[0]);
}

expert_arena_rows shape_of(ggml_type type, int64_t width) {
    expert_arena_rows rows = {};
    rows.size              = sizeof(rows);
    rows.format            = type;
    rows.width             = width;
    return rows;
}

}  // namespace

std::string check_attention(uint32_t mode, uint32_t lanes, const attention_kind & kind) {
    const expert_arena_rows keys   = shape_of(kind.key_type, kind.key_width);
    const expert_arena_rows values = shape_of(kind.value_type, kind.value_width);
    if (expert_arena_has_attention(lanes, &keys, &values) != EXPERT_ARENA_OK) {
        return expert_arena_last_error();
    }
    const std::atomic<uint32_t> fixed_mode{ mode };
    stand_in                    kernels = { &fixed_mode, {}, nullptr, expert_arena_attend, nullptr };
    kernels.kernels[mode]               = lanes;

    const ggml_backend_ptr cpu = single_threaded_cpu();
    for (const trial & sizes : trials) {
        if (!agrees(cpu.get(), kernels, kind, sizes)) {
            return std::string("ours ") + shortcoming_of(mode);
        }
    }
    return "";
}

}  // namespace expert_cache
