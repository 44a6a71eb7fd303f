#include "link/traits.h"

#include "ggml-cpp.h"

#include <algorithm>

namespace expert_cache {
namespace {

// CUDA's kernels count blocks, or values of unquantised types, in 32 bits.
constexpr uint64_t most_blocks = INT32_MAX;

bool can_multiply(ggml_backend_t backend, const ggml_tensor * part, uint64_t slots) {
    const ggml_context_ptr owner(ggml_init({ 4 * ggml_tensor_overhead(), nullptr, true }));

    ggml_tensor * bank  = ggml_new_tensor_3d(owner.get(), part->type, part->ne[0], part->ne[1], slots);
    ggml_tensor * input = ggml_new_tensor_1d(owner.get(), GGML_TYPE_F32, part->ne[0]);
    ggml_tensor * ids   = ggml_new_tensor_1d(owner.get(), GGML_TYPE_I32, 1);
    return ggml_backend_supports_op(backend, ggml_mul_mat_id(owner.get(), bank, input, ids));
}

uint64_t most_slots_of(ggml_backend_t backend, const ggml_tensor * part) {
    const uint64_t most_bytes = ggml_backend_buft_get_max_size(ggml_backend_get_default_buffer_type(backend));
    const uint64_t blocks     = part->nb[2] / ggml_type_size(part->type);

    uint64_t most = std::min(most_bytes / part->nb[2], most_blocks / blocks);
    // Then its size is not the obstacle.
    if (!can_multiply(backend, part, 1)) {
        return most;
    }
    uint64_t known_good = 1;
    while (known_good < most) {
        const uint64_t middle = (known_good + most + 1) / 2;
        if (can_multiply(backend, part, middle)) {
            known_good = middle;
        } else {
            most = middle - 1;
        }
    }
    return known_good;
}

}  // namespace

std::string_view family_of(ggml_backend_dev_t device) {
    return ggml_backend_reg_name(ggml_backend_dev_backend_reg(device));
}

bool has_unified_memory(ggml_backend_dev_t device) {
    // Metal calls itself a plain GPU.
    return ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_IGPU || family_of(device) == "MTL";
}

int64_t longest_batch_from_slots(ggml_backend_dev_t device) {
    // The least of get_mmvq_mmid_max_batch() for any type and GPU. Beyond it, tiles are split by their position.
    constexpr int64_t longest_for_cuda = 4;

    const std::string_view family = family_of(device);
    return family == "CUDA" || family == "ROCm" || family == "MUSA" ? longest_for_cuda : INT64_MAX;
}

uint64_t most_bank_slots(ggml_backend_t backend, const std::vector<ggml_tensor *> & parts) {
    uint64_t most = UINT64_MAX;
    for (const ggml_tensor * part : parts) {
        most = std::min(most, most_slots_of(backend, part));
    }
    return most;
}

std::map<ggml_backend_dev_t, uint64_t> & device_reserves() {
    // Global: llama.cpp's parameters have no room to carry these from the tool to the context.
    static std::map<ggml_backend_dev_t, uint64_t> reserves;
    return reserves;
}

}  // namespace expert_cache
