// What differs between ggml's back ends, as far as L1 cares.
#pragma once

#include "ggml-backend.h"
#include "llama.h"

#include <map>
#include <string_view>
#include <vector>

namespace expert_cache {

// The name of the device's back end, such as "CUDA".
std::string_view family_of(ggml_backend_dev_t device);

// Whether its memory is the machine's own RAM.
bool has_unified_memory(ggml_backend_dev_t device);

// The most tokens whose products have the same bits wherever in a bank their experts lie.
int64_t longest_batch_from_slots(ggml_backend_dev_t device);

// The most experts that the device can allocate and index in one tensor, for each of these parts.
uint64_t most_bank_slots(ggml_backend_t backend, const std::vector<ggml_tensor *> & parts);

// What an automatic L1 leaves on each device. It is empty in a tool that does not measure that.
LLAMA_API std::map<ggml_backend_dev_t, uint64_t> & device_reserves();

}  // namespace expert_cache
