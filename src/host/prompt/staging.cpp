#include "prompt/staging.h"

#include "base/logging.h"
#include "expert_arena.h"

#include <algorithm>
#include <numeric>

namespace expert_cache {
namespace {

// Empty if the device cannot spare them all.
std::vector<ggml_backend_buffer_ptr> allocate(ggml_backend_t              backend,
                                              ggml_backend_buffer_type_t  type,
                                              const std::vector<size_t> & sizes) {
    size_t free_bytes  = 0;
    size_t total_bytes = 0;
    ggml_backend_dev_memory(ggml_backend_get_device(backend), &free_bytes, &total_bytes);
    if (!expert_arena_may_stage_layer(std::accumulate(sizes.begin(), sizes.end(), size_t(0)), free_bytes)) {
        return {};
    }
    std::vector<ggml_backend_buffer_ptr> buffers;
    for (const size_t bytes : sizes) {
        buffers.emplace_back(ggml_backend_buft_alloc_buffer(type, bytes));
        if (!buffers.back()) {
            return {};
        }
        // Back ends choose kernels by this.
        ggml_backend_buffer_set_usage(buffers.back().get(), GGML_BACKEND_BUFFER_USAGE_COMPUTE);
    }
    return buffers;
}

void move_to(ggml_backend_buffer_t buffer, ggml_tensor * copy) {
    copy->buffer = nullptr;
    copy->data   = nullptr;

    const ggml_status status = ggml_backend_tensor_alloc(buffer, copy, ggml_backend_buffer_get_base(buffer));
    GGML_ASSERT(status == GGML_STATUS_SUCCESS);
}

}  // namespace

void staging::stage(const std::vector<expert_upload> & uploads) {
    std::map<ggml_backend_t, std::vector<expert_upload>> by_backend;
    for (const expert_upload & upload : uploads) {
        by_backend[upload.backend].push_back(upload);
    }
    for (const auto & [backend, its_uploads] : by_backend) {
        stage_on(backend, its_uploads);
    }
}

void staging::stage_on(ggml_backend_t backend, const std::vector<expert_upload> & uploads) {
    ggml_backend_buffer_type_t type = ggml_backend_buffer_get_type(uploads.front().copy->buffer);

    std::map<size_t, size_t> parts_in_segment;
    std::vector<size_t>      part_bytes;
    for (const expert_upload & upload : uploads) {
        const auto [entry, is_new] = tensors.try_emplace({ backend, upload.segment, upload.weights });
        staged_tensor & staged     = entry->second;
        if (is_new) {
            staged.part = parts_in_segment[upload.segment];
            staged.has_expert.resize(upload.weights->ne[2]);
            ++parts_in_segment[upload.segment];
        }
        part_bytes.resize(std::max(part_bytes.size(), staged.part + 1));
        part_bytes[staged.part] =
            std::max(part_bytes[staged.part], ggml_backend_buft_get_alloc_size(type, upload.copy));
    }

    std::vector<ggml_backend_buffer_ptr> parts = allocate(backend, type, part_bytes);
    if (parts.empty()) {
        log_info_once(std::string(ggml_backend_name(backend)) +
                      " has too little free memory to keep a layer's experts, so each micro-batch uploads its own");
        return;
    }
    for (const expert_upload & upload : uploads) {
        staged_tensor & staged = tensors.at({ backend, upload.segment, upload.weights });
        move_to(parts[staged.part].get(), upload.copy);
        tensor_of_copy[upload.copy] = &staged;
    }
    std::move(parts.begin(), parts.end(), std::back_inserter(buffers));
}

std::vector<bool> * staging::experts_in(const ggml_tensor * copy) const {
    const auto staged = tensor_of_copy.find(copy);
    return staged == tensor_of_copy.end() ? nullptr : &staged->second->has_expert;
}

}  // namespace expert_cache
