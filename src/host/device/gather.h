// For a batch that does not run from L1's slots, as in prefill: its experts are gathered into the scheduler's copy of
// their tensor on the device. They come from L1 if they are there, and else from RAM.
#pragma once

#include "compute/session.h"
#include "device/tier.h"

namespace expert_cache {

struct gather_request {
    ggml_backend_t      backend;
    const ggml_tensor * weights;  // in the cache's buffer
    ggml_tensor *       copy;     // on the device
    const ggml_tensor * routing;  // on the device; null if every expert is needed
    device_tier *       tier;     // null if the context has no L1 on this back end
};

// With no session, or after a failure, the copy is all zeros.
void gather_experts(session * experts, const gather_request & request);

}  // namespace expert_cache
