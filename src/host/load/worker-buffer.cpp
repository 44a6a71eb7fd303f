#include "load/worker-buffer.h"

#include "engine.h"
#include "ggml/src/ggml-backend-impl.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <vector>

namespace expert_cache {
namespace {

struct layout {
    std::vector<size_t> offsets;
    size_t              bytes = 0;
};

// The other weights come first. The experts overlap, so that the worker needs few addresses.
layout layout_of(ggml_backend_buffer_type_t type, ggml_tensor ** tensors, int count) {
    const size_t alignment = ggml_backend_buft_get_alignment(type);

    layout planned;
    planned.offsets.resize(count);
    size_t next = 0;
    for (const bool are_experts : { false, true }) {
        for (int index = 0; index < count; ++index) {
            const ggml_tensor * tensor = tensors[index];
            if (tensor->view_src != nullptr || expert_engine_is_experts(tensor) != are_experts) {
                continue;
            }
            planned.offsets[index] = next;
            planned.bytes          = std::max(planned.bytes, next + ggml_nbytes(tensor));
            next += are_experts ? alignment : GGML_PAD(ggml_nbytes(tensor), alignment);
        }
    }
    return planned;
}

size_t size_of(ggml_backend_buffer_type_t type, ggml_tensor ** tensors, int count) {
    return layout_of(type, tensors, count).bytes;
}

ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, ggml_tensor ** tensors, int count) {
    const layout          planned = layout_of(type, tensors, count);
    ggml_backend_buffer_t buffer  = ggml_backend_buft_alloc_buffer(type, planned.bytes);
    if (buffer == nullptr) {
        return nullptr;
    }
    char * const base = static_cast<char *>(ggml_backend_buffer_get_base(buffer));
    for (int index = 0; index < count; ++index) {
        ggml_tensor * tensor = tensors[index];
        if (tensor->view_src != nullptr) {
            ggml_backend_view_init(tensor);
            continue;
        }
        tensor->buffer = buffer;
        tensor->data   = base + planned.offsets[index];
    }
    return buffer;
}

}  // namespace

ggml_backend_buffer_type_t worker_buffer_type(ggml_backend_dev_t device) {
    // Global: ggml knows a buffer type by its address.
    static std::mutex                                             mutex;
    static std::map<ggml_backend_dev_t, ggml_backend_buffer_type> types;

    ggml_backend_buffer_type type = *ggml_backend_dev_buffer_type(device);
    type.iface.alloc_buffer_n     = allocate;
    type.iface.get_alloc_size_n   = size_of;
    std::lock_guard<std::mutex> lock(mutex);
    return &types.try_emplace(device, type).first->second;
}

bool is_worker_buffer_type(ggml_backend_buffer_type_t type) {
    return type->iface.alloc_buffer_n == allocate;
}

}  // namespace expert_cache
