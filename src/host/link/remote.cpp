#include "link/remote.h"

#include "link/traits.h"

namespace expert_cache {

const char * address_of(ggml_backend_dev_t device) {
    const bool is_remote = device != nullptr && family_of(device) == "RPC";
    return is_remote ? ggml_backend_dev_description(device) : nullptr;
}

const char * address_of(const ggml_tensor * tensor) {
    return address_of(ggml_backend_buft_get_device(ggml_backend_buffer_get_type(tensor->buffer)));
}

}  // namespace expert_cache
