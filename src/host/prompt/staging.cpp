#include "prompt/staging.h"

#include "base/logging.h"

#include <algorithm>
#include <iterator>

namespace expert_cache {
namespace {

// Takes buffers for as long as the device can spare them.
class allowance {
  public:
    allowance(ggml_backend_t backend, ggml_backend_buffer_type_t buffer_type) : type(buffer_type) {
        size_t total_bytes = 0;
        ggml_backend_dev_memory(ggml_backend_get_device(backend), &free_bytes, &total_bytes);
    }

    // Null if it cannot.
    ggml_backend_buffer_t take(size_t bytes) {
        if (!expert_arena_may_stage_layer(taken_bytes + bytes, free_bytes)) {
            return nullptr;
        }
        ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(type, bytes);
        if (buffer != nullptr) {
            // Back ends choose kernels by this.
            ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_COMPUTE);
            taken.emplace_back(buffer);
            taken_bytes += bytes;
        }
        return buffer;
    }

    std::vector<ggml_backend_buffer_t> take_each(const std::vector<size_t> & sizes) {
        std::vector<ggml_backend_buffer_t> each;
        for (const size_t bytes : sizes) {
            each.push_back(take(bytes));
        }
        return each;
    }

    std::vector<ggml_backend_buffer_ptr> taken;

  private:
    ggml_backend_buffer_type_t type;
    size_t                     free_bytes  = 0;
    size_t                     taken_bytes = 0;
};

void move_to(ggml_backend_buffer_t buffer, size_t offset, ggml_tensor * tensor) {
    tensor->buffer = nullptr;
    tensor->data   = nullptr;

    char * const      base   = static_cast<char *>(ggml_backend_buffer_get_base(buffer));
    const ggml_status status = ggml_backend_tensor_alloc(buffer, tensor, base + offset);
    GGML_ASSERT(status == GGML_STATUS_SUCCESS);
}

}  // namespace

void staging::stage(const std::vector<expert_upload> & uploads, size_t carry_bytes) {
    std::map<ggml_backend_t, std::vector<expert_upload>> by_backend;
    for (const expert_upload & upload : uploads) {
        by_backend[upload.backend].push_back(upload);
    }
    for (const auto & [backend, its_uploads] : by_backend) {
        stage_on(backend, its_uploads, carry_bytes);
    }
}

void staging::stage_on(ggml_backend_t backend, const std::vector<expert_upload> & uploads, size_t carry_bytes) {
    ggml_backend_buffer_type_t type = ggml_backend_buffer_get_type(uploads.front().copy->buffer);

    std::vector<size_t> sizes;
    for (const expert_upload & upload : uploads) {
        staged_segment & segment = segments[{ backend, upload.segment }];
        staged_tensor &  staged =
            segment.try_emplace(upload.weights, staged_tensor{ segment.size(), upload.copy, {} }).first->second;
        staged.contents.reset(upload.weights->ne[2]);
        sizes.resize(std::max(sizes.size(), staged.number + 1));
        sizes[staged.number] = std::max(sizes[staged.number], ggml_backend_buft_get_alloc_size(type, upload.copy));
    }

    allowance                                room(backend, type);
    const std::vector<ggml_backend_buffer_t> first = room.take_each(sizes);
    if (std::count(first.begin(), first.end(), nullptr) > 0) {
        log_info_once(std::string(ggml_backend_name(backend)) +
                      " has too little free memory to keep a layer's experts, so each micro-batch uploads its own");
        return;
    }
    if (ggml_backend_buffer_t carry = room.take(carry_bytes)) {
        carries[type] = carry;
    }
    const std::vector<ggml_backend_buffer_t> second = room.take_each(sizes);

    for (const expert_upload & upload : uploads) {
        staged_tensor & staged = segments.at({ backend, upload.segment }).at(upload.weights);
        staged.alternates      = second[staged.number] != nullptr;
        const bool is_second   = staged.alternates && upload.segment % 2 == 1;
        move_to(is_second ? second[staged.number] : first[staged.number], 0, upload.copy);
        tensor_of_copy[upload.copy] = &staged;
    }
    std::move(room.taken.begin(), room.taken.end(), std::back_inserter(buffers));
}

copy_contents * staging::contents_of(const ggml_tensor * copy) const {
    const auto staged = tensor_of_copy.find(copy);
    return staged == tensor_of_copy.end() ? nullptr : &staged->second->contents;
}

std::optional<ggml_tensor> staging::place_in_carry(const ggml_tensor * tensor, size_t offset) const {
    const auto carry = carries.find(ggml_backend_buffer_get_type(tensor->buffer));
    // The carry leaves no room for padding, or for a back end's own layout of a quantised type.
    if (carry == carries.end() || ggml_backend_buffer_get_alloc_size(carry->second, tensor) != ggml_nbytes(tensor) ||
        ggml_is_quantized(tensor->type)) {
        return std::nullopt;
    }
    ggml_tensor twin = *tensor;
    move_to(carry->second, offset, &twin);
    return twin;
}

void staging::upload_ahead(session & experts, ggml_backend_t backend, size_t segment, uint32_t turns_left) {
    const auto next = segments.find({ backend, segment });
    if (next == segments.end()) {
        return;
    }
    uint32_t                          layer = 0;
    std::vector<ggml_tensor *>        copies;
    std::vector<expert_engine_target> targets;
    for (auto & [weights, staged] : next->second) {
        if (staged.alternates) {
            const cached_tensor place = *locate(weights);
            layer                     = place.layer;
            targets.push_back(staged.contents.target(place.part, copies.size()));
            copies.push_back(staged.copy);
        }
    }
    if (copies.empty()) {
        return;
    }
    if (expert_engine_gatherer * gatherer = experts.gatherer_for(backend, copies.data(), copies.size())) {
        experts.note(expert_engine_gather_ahead(gatherer, layer, targets.data(), targets.size(), turns_left));
    }
}

}  // namespace expert_cache
