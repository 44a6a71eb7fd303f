#include "compute/trial.h"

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

ggml_backend_ptr single_threaded_cpu() {
    ggml_backend_ptr   cpu(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr));
    ggml_backend_reg_t registry    = ggml_backend_dev_backend_reg(ggml_backend_get_device(cpu.get()));
    void *             set_threads = ggml_backend_reg_get_proc_address(registry, "ggml_backend_set_n_threads");
    reinterpret_cast<ggml_backend_set_n_threads_t>(set_threads)(cpu.get(), 1);
    return cpu;
}

}  // namespace expert_cache
