// FRONT rolling: a layer's attention-input weights stay in RAM, and are uploaded to one of two banks as it comes up.
//
// The scheduler has no callback between layers, but it has one for each weight in RAM that a device needs. So each
// layer starts with a node that reads a marker, a one-element weight in RAM, and the callback for that marker does the
// upload.
#pragma once

#include "compute/session.h"
#include "ggml-cpp.h"
#include "link/link.h"

struct llama_model_loader;

namespace expert_cache {

// One device's rolled layers.
class front {
  public:
    // Reads into RAM the tensors of a buffer that rolling_buffer_type() made. Throws on failure.
    front(const std::vector<ggml_tensor *> & tensors, llama_model_loader & loader);
    ~front();

    // Null if the layer is not rolled here.
    ggml_tensor * marker_of(int block) const;

    bool has_marker(const ggml_tensor * tensor) const;

    // Makes the marker's layer ready for the compute that is queued next.
    void enter(session & experts, ggml_backend_t backend, const ggml_tensor * marker);

    ggml_backend_buffer_type_t bank_type() const { return ggml_backend_buffer_get_type(banks[0]->buffer); }

  private:
    void add_layer(uint32_t block, const std::vector<ggml_tensor *> & tensors, llama_model_loader & loader);

    ggml_context_ptr                       context;
    ggml_backend_buffer_ptr                marker_buffer;
    std::vector<ggml_tensor *>             banks;
    std::vector<ggml_tensor *>             markers;
    std::vector<std::vector<char>>         image_memory;
    std::vector<expert_arena_rolled_layer> layers;
    device_link                            link{ nullptr, banks };
    expert_arena_roller *                  roller = nullptr;
};

}  // namespace expert_cache
