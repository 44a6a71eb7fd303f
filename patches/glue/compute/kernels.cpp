#include "compute/kernels.h"

#include "ggml-cpp.h"
#include "load/model-cache.h"
#include "src/llama-impl.h"

#define GGML_COMMON_IMPL_CPP
#include "ggml/src/ggml-common.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

namespace expert_cache {
namespace {

// Ragged, so that each of a kernel's tile shapes is met.
constexpr int64_t trial_rows     = 19;
constexpr int64_t trial_tokens[] = { 1, 2, 7, 8, 27 };

// Values of many sizes, since sums in the wrong order differ only when they round.
std::vector<float> trial_values(size_t count, std::mt19937 & random) {
    std::vector<float> values(count);
    for (size_t i = 0; i < count; ++i) {
        values[i] = (float(random() % 20001) - 10000.0f) * float(1 + i / 32 % 7) / 7919.0f;
    }
    return values;
}

// Whether the type has one.
bool lend_codebook(ggml_type type) {
    const auto lend = [&](const auto & table) {
        return expert_arena_set_codebook(type, reinterpret_cast<const uint8_t *>(table), sizeof(table)) ==
               EXPERT_ARENA_OK;
    };
    switch (type) {
        case GGML_TYPE_IQ1_S:
        case GGML_TYPE_IQ1_M:
            return lend(iq1s_grid);
        case GGML_TYPE_IQ2_XXS:
            return lend(iq2xxs_grid);
        case GGML_TYPE_IQ2_XS:
            return lend(iq2xs_grid);
        case GGML_TYPE_IQ2_S:
            return lend(iq2s_grid);
        case GGML_TYPE_IQ3_XXS:
            return lend(iq3xxs_grid);
        case GGML_TYPE_IQ3_S:
            return lend(iq3s_grid);
        default:
            return false;
    }
}

// Quantising to a codebook takes seconds to set up. Any bytes are a block of those types, so draw until one is of a fair size.
void draw_blocks(ggml_tensor * weights, std::mt19937 & random) {
    const size_t       bytes = ggml_type_size(weights->type);
    std::vector<float> values(ggml_blck_size(weights->type));
    for (size_t offset = 0; offset < ggml_nbytes(weights);) {
        uint8_t * block = static_cast<uint8_t *>(weights->data) + offset;
        std::generate_n(block, bytes, [&] { return uint8_t(random()); });
        ggml_get_type_traits(weights->type)->to_float(block, values.data(), values.size());
        offset += std::fabs(values[0]) > 0.1f && std::fabs(values[0]) < 10.0f ? bytes : 0;
    }
}

// Runs ggml's own op on the CPU back end that is really loaded, and the kernel on the same bytes.
bool agrees(ggml_backend_t cpu, uint32_t mode, ggml_type type, bool has_codebook, int64_t width, int64_t tokens) {
    const ggml_context_ptr owner(ggml_init({ 8 * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true }));
    ggml_context *         ctx      = owner.get();
    ggml_tensor *          weights  = ggml_new_tensor_3d(ctx, type, width, trial_rows, 1);
    ggml_tensor *          input    = ggml_new_tensor_3d(ctx, GGML_TYPE_F32, width, 1, tokens);
    ggml_tensor *          ids      = ggml_new_tensor_2d(ctx, GGML_TYPE_I32, 1, tokens);
    ggml_tensor *          expected = ggml_mul_mat_id(ctx, weights, input, ids);
    ggml_tensor * converted = ggml_cast(ctx, input, ggml_blck_size(type) == 32 ? GGML_TYPE_Q8_0 : GGML_TYPE_Q8_K);
    ggml_cgraph * graph     = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, expected);
    ggml_build_forward_expand(graph, converted);
    const ggml_backend_buffer_ptr buffer(ggml_backend_alloc_ctx_tensors(ctx, cpu));
    if (!buffer) {
        return false;
    }
    std::mt19937 random(tokens);
    ggml_backend_buffer_clear(buffer.get(), 0);
    if (has_codebook) {
        draw_blocks(weights, random);
    } else {
        ggml_quantize_chunk(type, trial_values(width * trial_rows, random).data(), weights->data, 0, trial_rows, width,
                            nullptr);
    }
    ggml_backend_tensor_set(input, trial_values(width * tokens, random).data(), 0, ggml_nbytes(input));

    std::vector<float>        actual(trial_rows * tokens);
    std::vector<const void *> inputs;
    std::vector<float *>      outputs;
    for (int64_t token = 0; token < tokens; ++token) {
        inputs.push_back(static_cast<const char *>(converted->data) + token * converted->nb[2]);
        outputs.push_back(&actual[token * trial_rows]);
    }
    const expert_arena_product product = { sizeof(product),    mode,           uint32_t(type), weights->data,
                                           size_t(trial_rows), weights->nb[1], size_t(width),  inputs.data(),
                                           outputs.data(),     size_t(tokens) };
    return ggml_backend_graph_compute(cpu, graph) == GGML_STATUS_SUCCESS &&
           expert_arena_multiply(&product) == EXPERT_ARENA_OK &&
           std::memcmp(actual.data(), expected->data, ggml_nbytes(expected)) == 0;
}

// Empty if the kernel can be used.
std::string objection(uint32_t mode, ggml_type type, int64_t width) {
    const bool has_codebook = lend_codebook(type);
    if (expert_arena_has_kernel(mode, type, width) != EXPERT_ARENA_OK) {
        return expert_arena_last_error();
    }
    const ggml_backend_ptr cpu(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr));
    ggml_backend_reg_t     registry    = ggml_backend_dev_backend_reg(ggml_backend_get_device(cpu.get()));
    const auto             set_threads = reinterpret_cast<ggml_backend_set_n_threads_t>(
        ggml_backend_reg_get_proc_address(registry, "ggml_backend_set_n_threads"));
    set_threads(cpu.get(), 1);
    for (const int64_t tokens : trial_tokens) {
        if (!agrees(cpu.get(), mode, type, has_codebook, width, tokens)) {
            return std::string(kernel_names[mode]) + " does not give this host's bits";
        }
    }
    return "";
}

uint32_t choose(uint32_t mode, ggml_type type, int64_t width) {
    const std::string when    = options().control ? format("in mode %s, ", kernel_names[mode]) : "";
    const std::string subject = when + format("%s experts, %d wide,", ggml_type_name(type), int(width));
    std::string       why;
    for (const uint32_t candidate : { EXPERT_ARENA_KERNEL_VNNI, EXPERT_ARENA_KERNEL_HOISTED }) {
        if ((mode == automatic_kernel || mode == candidate) && (why = objection(candidate, type, width)).empty()) {
            log_info(subject + " use the " + kernel_names[candidate] + " kernel");
            return candidate;
        }
    }
    if (mode == automatic_kernel || mode != options().kernel) {
        log_info(subject + " use the baseline kernel: " + why);
    } else {
        LLAMA_LOG_WARN("expert cache: %s use the baseline kernel: %s\n", subject.c_str(), why.c_str());
    }
    return baseline_kernel;
}

// Each type and width is checked once, and the log says what came of it.
uint32_t verified_kernel(uint32_t mode, const ggml_tensor * weights) {
    static std::mutex                                                   mutex;
    static std::map<std::tuple<uint32_t, ggml_type, int64_t>, uint32_t> chosen;
    if (mode == baseline_kernel) {
        return baseline_kernel;
    }
    std::lock_guard<std::mutex> lock(mutex);
    const auto [entry, is_new] = chosen.try_emplace({ mode, weights->type, weights->ne[0] });
    if (is_new) {
        entry->second = choose(mode, weights->type, weights->ne[0]);
    }
    return entry->second;
}

}  // namespace

std::atomic<uint32_t> & kernel_mode() {
    static std::atomic<uint32_t> mode{ options().kernel };
    return mode;
}

std::array<uint8_t, 4> verified_kernels(const ggml_tensor * weights) {
    std::array<uint8_t, 4> kernels = {};
    for (uint32_t mode = 0; mode < kernels.size(); ++mode) {
        kernels[mode] =
            options().control || mode == options().kernel ? verified_kernel(mode, weights) : baseline_kernel;
    }
    return kernels;
}

std::string kernel_objection(uint32_t mode) {
    if (mode == baseline_kernel || mode == automatic_kernel) {
        return "";
    }
    if (expert_arena_has_kernel(mode, GGML_TYPE_Q8_0, ggml_blck_size(GGML_TYPE_Q8_0)) != EXPERT_ARENA_OK) {
        return expert_arena_last_error();
    }
    const auto cache = model_cache::current();
    return !cache || cache->uses_kernel(mode) ? "" : "it covers none of this model's experts";
}

}  // namespace expert_cache
