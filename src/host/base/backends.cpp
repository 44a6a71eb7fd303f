#include "base/backends.h"

namespace expert_cache {

bool is_cpu(ggml_backend_dev_t device) {
    return device != nullptr && ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU;
}

bool is_gpu(ggml_backend_dev_t device) {
    if (device == nullptr) {
        return false;
    }
    const auto type = ggml_backend_dev_type(device);
    return type == GGML_BACKEND_DEVICE_TYPE_GPU || type == GGML_BACKEND_DEVICE_TYPE_IGPU;
}

bool is_in_ram(ggml_backend_buffer_type_t type) {
    return ggml_backend_buft_is_host(type) || is_cpu(ggml_backend_buft_get_device(type));
}

ggml_backend_t backend_for(ggml_backend_sched_t scheduler, ggml_backend_buffer_type_t memory) {
    for (int index = 0; index < ggml_backend_sched_get_n_backends(scheduler); ++index) {
        ggml_backend_t backend = ggml_backend_sched_get_backend(scheduler, index);
        if (ggml_backend_supports_buft(backend, memory)) {
            return backend;
        }
    }
    GGML_ABORT("no back end can compute from %s", ggml_backend_buft_name(memory));
}

}  // namespace expert_cache
