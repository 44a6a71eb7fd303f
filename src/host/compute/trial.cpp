#include "compute/trial.h"

#include "base/kernel-modes.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace expert_cache {

std::vector<float> trial_values(size_t count, std::mt19937 & random) {
    std::vector<float> values(count);
    for (size_t i = 0; i < count; ++i) {
        const float value       = float(random() % 20001) - 10000.0f;
        const float block_scale = float(1 + i / 32 % 7);
        values[i]               = value * block_scale / 7919.0f;
    }
    return values;
}

void draw_block(ggml_type type, uint8_t * block, std::mt19937 & random) {
    const auto is_modest = [](float value) {
        return std::fabs(value) < 100.0f;
    };
    std::vector<float> values(ggml_blck_size(type));
    while (true) {
        for (size_t i = 0; i < ggml_type_size(type); ++i) {
            block[i] = uint8_t(random());
        }
        if (type == GGML_TYPE_F32) {
            std::memcpy(values.data(), block, sizeof(float));
        } else {
            ggml_get_type_traits(type)->to_float(block, values.data(), values.size());
        }
        const float first = std::fabs(values[0]);
        if (first > 0.1f && first < 10.0f && std::all_of(values.begin(), values.end(), is_modest)) {
            return;
        }
    }
}

ggml_backend_ptr single_threaded_cpu() {
    ggml_backend_ptr   cpu(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr));
    ggml_backend_reg_t registry    = ggml_backend_dev_backend_reg(ggml_backend_get_device(cpu.get()));
    void *             set_threads = ggml_backend_reg_get_proc_address(registry, "ggml_backend_set_n_threads");
    reinterpret_cast<ggml_backend_set_n_threads_t>(set_threads)(cpu.get(), 1);
    return cpu;
}

bool is_good_enough(uint32_t mode, const float * actual, const ggml_tensor * expected) {
    if (mode != fast_kernel) {
        return std::memcmp(actual, expected->data, ggml_nbytes(expected)) == 0;
    }
    // Most of this is for ggml's own error, as it quantises queries for quantised keys.
    constexpr double tolerance = 0.03;

    double error  = 0.0;
    double signal = 0.0;
    for (int64_t i = 0; i < ggml_nelements(expected); ++i) {
        const double value = static_cast<const float *>(expected->data)[i];
        error += (actual[i] - value) * (actual[i] - value);
        signal += value * value;
    }
    return std::sqrt(error) <= tolerance * std::sqrt(signal);
}

const char * shortcoming_of(uint32_t mode) {
    return mode == fast_kernel ? "is far from this host's results" : "does not give this host's bits";
}

}  // namespace expert_cache
