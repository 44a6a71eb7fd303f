#include "link/link.h"

#include "engine.h"
#include "ggml/src/ggml-backend-impl.h"
#include "link/traits.h"

namespace expert_cache {
namespace {

device_link & link_of(void * user) {
    return *static_cast<device_link *>(user);
}

}  // namespace

expert_arena_device device_link::describe() {
    expert_arena_device device = {};
    device.size                = sizeof(device);
    device.user                = this;
    device.upload              = upload;
    device.download            = download;
    device.record              = record;
    device.wait                = wait;
    device.synchronize         = synchronize;

    const std::string_view family = family_of(ggml_backend_get_device(backend));
    // RPC's asynchronous upload first copies the bytes. Its blocking one does not, and joins the same queue.
    if (family == "RPC") {
        device.upload = upload_blocking;
    }
    // The same back end built for ROCm or MUSA has those names, so it is not taken for CUDA.
    if (family == "CUDA" && event(0) != nullptr) {
        device.cuda_event = cuda_event;
        device.cuda_bank  = cuda_bank;
    }
    return device;
}

ggml_backend_event_t device_link::event(uint32_t number) {
    if (!has_events) {
        return nullptr;
    }
    while (events.size() <= number) {
        events.emplace_back(ggml_backend_event_new(ggml_backend_get_device(backend)), ggml_backend_event_free);
    }
    return events[number].get();
}

const char * device_link::upload(void * user, uint32_t bank, size_t offset, void * memory, size_t bytes) {
    const device_link & link = link_of(user);
    ggml_backend_tensor_set_async(link.backend, link.banks[bank], memory, offset, bytes);
    return expert_engine_device_loss();
}

const char * device_link::upload_blocking(void * user, uint32_t bank, size_t offset, void * memory, size_t bytes) {
    ggml_backend_tensor_set(link_of(user).banks[bank], memory, offset, bytes);
    return expert_engine_device_loss();
}

const char * device_link::download(void * user, uint32_t bank, size_t offset, void * memory, size_t bytes) {
    const device_link & link = link_of(user);
    ggml_backend_tensor_get_async(link.backend, link.banks[bank], memory, offset, bytes);
    return expert_engine_device_loss();
}

const char * device_link::record(void * user, uint32_t number) {
    device_link & link = link_of(user);
    if (ggml_backend_event_t event = link.event(number)) {
        // Vulkan makes a new VkEvent for each record, and takes the old ones back only here.
        if (family_of(event->device) == "Vulkan") {
            ggml_backend_event_synchronize(event);
        }
        ggml_backend_event_record(event, link.backend);
    }
    return expert_engine_device_loss();
}

const char * device_link::wait(void * user, uint32_t number) {
    device_link & link = link_of(user);
    if (ggml_backend_event_t event = link.event(number)) {
        ggml_backend_event_wait(link.backend, event);
    } else {
        // Not every back end orders its copies with its compute.
        ggml_backend_synchronize(link.backend);
    }
    return expert_engine_device_loss();
}

const char * device_link::synchronize(void * user, uint32_t number) {
    device_link & link = link_of(user);
    if (ggml_backend_event_t event = link.event(number)) {
        ggml_backend_event_synchronize(event);
    } else {
        ggml_backend_synchronize(link.backend);
    }
    return expert_engine_device_loss();
}

void * device_link::cuda_event(void * user, uint32_t number) {
    return link_of(user).event(number)->context;
}

void * device_link::cuda_bank(void * user, uint32_t bank) {
    return link_of(user).banks[bank]->data;
}

}  // namespace expert_cache
