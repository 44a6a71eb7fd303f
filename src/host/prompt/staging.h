// Device memory that a pass keeps between its micro-batches, each of which overwrites the compute buffer. It holds one
// layer's experts, so that each is uploaded once. As far as there is room, it also holds the carry, and the next
// layer's experts.
#pragma once

#include "compute/session.h"
#include "ggml-cpp.h"

#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

namespace expert_cache {

// One micro-batch's copy of one tensor of experts.
struct expert_upload {
    ggml_backend_t      backend;
    size_t              segment;
    const ggml_tensor * weights;
    ggml_tensor *       copy;
};

class staging {
  public:
    // Moves the copies into memory of its own, on each device that can spare it. It must outlive their use.
    void stage(const std::vector<expert_upload> & uploads, size_t carry_bytes);

    // Null if the copy has not been moved.
    copy_contents * contents_of(const ggml_tensor * copy) const;

    // A tensor like this one, so far into the carry on its device. There is none if its carry is in RAM.
    std::optional<ggml_tensor> place_in_carry(const ggml_tensor * tensor, size_t offset) const;

    // Starts a share of a segment's uploads. Every micro-batch must have finished all but the segment just before.
    void upload_ahead(session & experts, ggml_backend_t backend, size_t segment, uint32_t turns_left);

  private:
    // All micro-batches' copies of a tensor share one.
    struct staged_tensor {
        size_t        number;              // in its segment, and so its buffers
        ggml_tensor * copy;                // any of them
        copy_contents contents;
        bool          alternates = false;  // the segments before and after it use another buffer
    };

    using staged_segment = std::map<const ggml_tensor *, staged_tensor>;

    void stage_on(ggml_backend_t backend, const std::vector<expert_upload> & uploads, size_t carry_bytes);

    std::map<std::pair<ggml_backend_t, size_t>, staged_segment> segments;
    std::unordered_map<const ggml_tensor *, staged_tensor *>    tensor_of_copy;
    std::map<ggml_backend_buffer_type_t, ggml_backend_buffer_t> carries;
    std::vector<ggml_backend_buffer_ptr>                        buffers;
};

}  // namespace expert_cache
