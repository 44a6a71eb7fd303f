// How an op reaches cached experts. It is all virtual, as CPU variants are loaded at run time and link to none of this.
#pragma once

#include "expert_arena.h"
#include "ggml/src/ggml-backend-impl.h"

#include <array>
#include <cstring>

namespace expert_cache {

constexpr const char * buffer_type_name = "ExpertCache";

// Which part of which layer a tensor is, as the library numbers them, and what multiplies it.
struct place {
    uint32_t               layer;
    uint32_t               part;
    std::array<uint8_t, 4> kernels;  // by mode: the library's, or 0 for the host's own
};

struct wave {
    const expert_arena_lease * leases    = nullptr;
    size_t                     count     = 0;
    size_t                     remaining = 0;
};

// One graph's experts. Only wait() and multiply() may be called from other threads. After a failure, all else fails at once.
class stream {
  public:
    // `ids` has the shape of `routing`, but is in host memory. `parts` is a bit mask.
    virtual bool         begin(uint32_t layer, uint32_t parts, const ggml_tensor * routing, const void * ids) = 0;
    virtual bool         next_wave(wave & next)                                                               = 0;
    // Null on failure.
    virtual const void * wait(const expert_arena_lease & lease, uint32_t part)                                = 0;
    virtual void         multiply(const expert_arena_product & product)                                       = 0;
    // `input` is what the op multiplies by.
    virtual void         forecast(const ggml_tensor * input)                                                  = 0;
    virtual void         computed()                                                                           = 0;

    // Fixed for the whole graph, as its threads must all divide the work in one way.
    uint32_t kernel_mode = 0;

  protected:
    ~stream() = default;
};

// The context of the buffer that cached tensors are in.
class tensor_source {
  public:
    virtual place    locate(const ggml_tensor * weights) const = 0;
    // For the graph that this thread started.
    virtual stream & current_stream() const                    = 0;

  protected:
    ~tensor_source() = default;
};

inline const tensor_source * source_of(const ggml_tensor * weights) {
    const ggml_backend_buffer_t buffer = weights->buffer;
    // The cache's buffer is the only one that holds tensors and has no size.
    if (buffer == nullptr || buffer->size != 0 ||
        std::strcmp(ggml_backend_buffer_name(buffer), buffer_type_name) != 0) {
        return nullptr;
    }
    return static_cast<const tensor_source *>(buffer->context);
}

}  // namespace expert_cache
