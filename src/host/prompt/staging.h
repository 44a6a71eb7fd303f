// Device memory that keeps one layer's experts while the micro-batches go through it, so that each is uploaded once.
// Their usual place, the compute buffer, is overwritten by each micro-batch.
#pragma once

#include "ggml-cpp.h"

#include <map>
#include <tuple>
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
    void stage(const std::vector<expert_upload> & uploads);

    // Which experts the copy holds already. Null if it has not been moved.
    std::vector<bool> * experts_in(const ggml_tensor * copy) const;

  private:
    // All micro-batches' copies of a tensor share one.
    struct staged_tensor {
        size_t            part;  // its number in its segment, and so its buffer
        std::vector<bool> has_expert;
    };

    void stage_on(ggml_backend_t backend, const std::vector<expert_upload> & uploads);

    std::map<std::tuple<ggml_backend_t, size_t, const ggml_tensor *>, staged_tensor> tensors;
    std::unordered_map<const ggml_tensor *, staged_tensor *>                         tensor_of_copy;
    std::vector<ggml_backend_buffer_ptr>                                             buffers;
};

}  // namespace expert_cache
