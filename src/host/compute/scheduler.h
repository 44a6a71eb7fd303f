// What the series adds to ggml's scheduler, so that a graph can be recorded and computed later.
#pragma once

#include "ggml-backend.h"

#include <vector>

namespace expert_cache {

struct scheduled_copy {
    ggml_tensor * from;
    ggml_tensor * to;
    bool          is_host_weight;
};

// Nodes that run on one back end, and the copies that come before them.
struct scheduled_split {
    ggml_backend_t              backend;
    const ggml_cgraph *         nodes;
    std::vector<scheduled_copy> copies;
};

// For the graph that was last allocated.
GGML_API std::vector<scheduled_split> splits_of(ggml_backend_sched_t scheduler);

// Calls the scheduler's copy callback. Returns false if that leaves the copy to the caller.
GGML_API bool offer_copy(ggml_backend_sched_t   scheduler,
                         ggml_backend_t         backend,
                         const scheduled_copy & copy,
                         ggml_cgraph *          split);

// Has `notice` called whenever this thread is about to free a buffer. Null ends that.
GGML_API void before_freeing_buffers(void (*notice)());

}  // namespace expert_cache
