// Devices that are reached by RPC.
#pragma once

#include "ggml-backend.h"

namespace expert_cache {

// As given to --rpc. It is null for any other device, and for a tensor that is on one.
const char * address_of(ggml_backend_dev_t device);
const char * address_of(const ggml_tensor * tensor);

}  // namespace expert_cache
