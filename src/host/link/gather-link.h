// The library's gatherer for one device. It uploads into whichever tensors it is pointed at.
#pragma once

#include "base/library.h"
#include "link/link.h"

#include <memory>
#include <string>
#include <vector>

namespace expert_cache {

class gather_link {
  public:
    explicit gather_link(const expert_arena * shared_arena) : arena(shared_arena) {}

    gather_link(const gather_link &) = delete;
    ~gather_link();

    // Makes the tensors its banks. The first call overwrites the start of the first, to check that uploads arrive, and
    // so needs an idle back end. Throws on failure, and can then be called again.
    expert_engine_gatherer * aim_at(ggml_backend_t backend, ggml_tensor * const * copies, size_t count);

    // Waits for its uploads, if it has been aimed since the last call.
    expert_arena_status end_step();

  private:
    // Returns why it could not, or "".
    std::string start(ggml_backend_t backend, device_link::fencing kind);
    std::string try_upload();

    const expert_arena * const   arena;
    std::vector<ggml_tensor *>   banks;
    std::unique_ptr<device_link> link;
    expert_engine_gatherer *     handle  = nullptr;
    bool                         is_used = false;
};

}  // namespace expert_cache
