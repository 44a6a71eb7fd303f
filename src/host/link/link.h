// A ggml back end as the library sees a device: numbered banks and events, and one compute stream.
#pragma once

#include "expert_arena.h"
#include "ggml-backend.h"

#include <memory>
#include <vector>

namespace expert_cache {

// It must not move while the library holds its description. It may outlive its back end.
class device_link {
  public:
    // Waiting for the whole stream gains nothing from the device, and asks nothing of it.
    enum class fencing { by_events, by_waiting };

    device_link(ggml_backend_t                     stream,
                const std::vector<ggml_tensor *> & all_banks,
                fencing                            kind = fencing::by_events) :
        backend(stream),
        banks(all_banks),
        has_events(kind == fencing::by_events) {}

    expert_arena_device describe();

    ggml_backend_t backend;

  private:
    using event_ptr = std::unique_ptr<ggml_backend_event, void (*)(ggml_backend_event_t)>;

    // Null on a device that has no events. Its one stream is then synchronised whole.
    ggml_backend_event_t event(uint32_t number);

    // The library's callbacks, whose `user` is the link. Those that can fail return null or a message.
    static const char * upload(void * user, uint32_t bank, size_t offset, void * memory, size_t bytes);
    static const char * upload_blocking(void * user, uint32_t bank, size_t offset, void * memory, size_t bytes);
    static const char * download(void * user, uint32_t bank, size_t offset, void * memory, size_t bytes);
    static const char * record(void * user, uint32_t number);
    static const char * wait(void * user, uint32_t number);
    static const char * synchronize(void * user, uint32_t number);
    static void *       cuda_event(void * user, uint32_t number);
    static void *       cuda_bank(void * user, uint32_t bank);

    const std::vector<ggml_tensor *> & banks;
    const bool                         has_events;
    std::vector<event_ptr>             events;
};

}  // namespace expert_cache
