// How an op reaches cached experts. It is all virtual or inline, since ggml loads its CPU variants at run time, and
// they cannot link to libllama.
#pragma once

#include "base/kernel-modes.h"
#include "expert_arena.h"
#include "ggml/src/ggml-backend-impl.h"

#include <cstring>

namespace expert_cache {

constexpr const char * buffer_type_name = "ExpertCache";

// Which part of which layer a tensor is, as the library numbers them, and what multiplies it.
struct cached_tensor {
    uint32_t     layer;
    uint32_t     part;
    kernel_table kernels;
};

// As many of a batch's routed experts as RAM can hold at once.
struct wave {
    const expert_arena_lease * leases    = nullptr;
    size_t                     count     = 0;
    size_t                     remaining = 0;
};

// One graph's experts. Only wait() and multiply() may be called from the graph's other threads.
// After one failure, every call fails at once until the graph ends.
class expert_stream {
  public:
    // Starts an op. `ids` is a copy in RAM of `routing`'s data, and `parts` is a bit mask. False on failure.
    virtual bool begin(uint32_t layer, uint32_t parts, const ggml_tensor * routing, const void * ids) = 0;

    // Ends the leases of the wave before. False on failure.
    virtual bool next_wave(wave & next) = 0;

    // Blocks until the part has been read. Null on failure.
    virtual const void * wait(const expert_arena_lease & lease, uint32_t part) = 0;

    virtual void multiply(const expert_arena_product & product) = 0;

    // Prefetches for the coming layers, from what this op multiplies by.
    virtual void forecast(const ggml_tensor * input) = 0;

    // Ends an op, for the timing counters.
    virtual void computed() = 0;

    // Fixed for the whole graph, as its threads must all divide the work in one way.
    uint32_t kernel_mode = baseline_kernel;

  protected:
    ~expert_stream() = default;
};

// What serves the tensors in the cache's buffer. It is that buffer's context.
class tensor_source {
  public:
    virtual cached_tensor locate(const ggml_tensor * weights) const = 0;

    // For the graph that this thread started.
    virtual expert_stream & current_stream() const = 0;

  protected:
    ~tensor_source() = default;
};

// Null unless the tensor is in the cache's buffer.
inline const tensor_source * source_of(const ggml_tensor * weights) {
    const ggml_backend_buffer_t buffer = weights->buffer;
    // Only the cache's buffer holds tensors and has no size, so other tensors never pay for comparing names.
    if (buffer == nullptr || buffer->size != 0) {
        return nullptr;
    }
    if (std::strcmp(ggml_backend_buffer_name(buffer), buffer_type_name) != 0) {
        return nullptr;
    }
    return static_cast<const tensor_source *>(buffer->context);
}

// One id of a routing tensor, whose data is at `ids`.
inline int32_t routed_expert(const ggml_tensor * routing, const void * ids, int64_t rank, int64_t token) {
    const char * address = static_cast<const char *>(ids) + token * routing->nb[1] + rank * routing->nb[0];
    return *reinterpret_cast<const int32_t *>(address);
}

}  // namespace expert_cache
