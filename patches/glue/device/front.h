// FRONT rolling: a layer's attention-input weights stay in host memory, and pass through two device banks by parity.
#pragma once

#include "device/link.h"
#include "ggml-cpp.h"

struct LLM_TN_IMPL;
struct llama_model_loader;

namespace expert_cache {

// The buffer type for a tensor: one that rolls it, if it is a FRONT tensor bound for a device, else `chosen`.
ggml_backend_buffer_type_t claim_front(ggml_backend_buffer_type_t chosen, const LLM_TN_IMPL & name);

// One device's rolled layers.
class front {
  public:
    // Whether these tensors were claimed, and have just been given their banks.
    static bool owns(ggml_context * tensors);

    // Reads the tensors into host memory. Throws on failure.
    front(ggml_context * tensors, llama_model_loader & loader);
    ~front();

    // The host weight whose copy to the device marks the start of a layer. Null if the layer is not rolled here.
    ggml_tensor * marker_of(int block) const;

    // The scheduler is copying `marker`. Returns false if it is not one of these.
    bool enter(ggml_backend_t backend, const ggml_tensor * marker);

    ggml_backend_buffer_type_t bank_type() const { return ggml_backend_buffer_get_type(banks[0]->buffer); }

  private:
    ggml_context_ptr                       context;
    ggml_backend_buffer_ptr                marker_buffer;
    std::vector<ggml_tensor *>             banks;
    std::vector<ggml_tensor *>             markers;
    std::vector<std::vector<char>>         images;
    std::vector<expert_arena_rolled_layer> layers;
    device_link                            link{ nullptr, banks };
    expert_arena_roller *                  roller = nullptr;
};

}  // namespace expert_cache
