// A ggml back end as the library sees a device: numbered banks and events, and one compute stream.
#pragma once

#include "expert_arena.h"
#include "ggml-backend.h"

#include <memory>
#include <vector>

namespace expert_cache {

// It must stay where it is while the library holds its description. It may outlive its back end.
class device_link {
  public:
    device_link(ggml_backend_t stream, const std::vector<ggml_tensor *> & all_banks) :
        backend(stream),
        banks(all_banks) {}

    expert_arena_device describe();

    ggml_backend_t backend;

  private:
    // Null on a device that has no events. Its one stream is then synchronised whole.
    ggml_backend_event_t event(uint32_t number);

    const std::vector<ggml_tensor *> &                                               banks;
    std::vector<std::unique_ptr<ggml_backend_event, void (*)(ggml_backend_event_t)>> events;
};

bool is_device(ggml_backend_dev_t device);

// The first of the scheduler's back ends that can compute from this memory.
ggml_backend_t backend_for(ggml_backend_sched_t scheduler, ggml_backend_buffer_type_t memory);

// From now on, losing an RPC server fails requests instead of ending the process.
void watch_remote_devices();

// Null unless a device has been lost since then.
const char * device_loss();

}  // namespace expert_cache
