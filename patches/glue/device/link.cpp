#include "device/link.h"

#include "device/rpc-loss.h"
#include "ggml/src/ggml-backend-impl.h"

#include <atomic>
#include <cstring>

namespace expert_cache {
namespace {

std::atomic<bool> is_lost{ false };

device_link & link_of(void * user) {
    return *static_cast<device_link *>(user);
}

}  // namespace

bool is_device(ggml_backend_dev_t device) {
    return device != nullptr && (ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_GPU ||
                                 ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_IGPU);
}

ggml_backend_t backend_for(ggml_backend_sched_t scheduler, ggml_backend_buffer_type_t memory) {
    int index = 0;
    while (!ggml_backend_supports_buft(ggml_backend_sched_get_backend(scheduler, index), memory)) {
        ++index;
    }
    return ggml_backend_sched_get_backend(scheduler, index);
}

ggml_backend_event_t device_link::event(uint32_t number) {
    while (events.size() <= number) {
        events.emplace_back(ggml_backend_event_new(ggml_backend_get_device(backend)), ggml_backend_event_free);
    }
    return events[number].get();
}

expert_arena_device device_link::describe() {
    expert_arena_device device = {};
    device.size                = sizeof(device);
    device.user                = this;
    device.upload              = [](void * user, uint32_t bank, size_t offset, void * memory, size_t bytes) {
        ggml_backend_tensor_set_async(link_of(user).backend, link_of(user).banks[bank], memory, offset, bytes);
        return device_loss();
    };
    device.download = [](void * user, uint32_t bank, size_t offset, void * memory, size_t bytes) {
        ggml_backend_tensor_get_async(link_of(user).backend, link_of(user).banks[bank], memory, offset, bytes);
        return device_loss();
    };
    device.record = [](void * user, uint32_t number) {
        if (ggml_backend_event_t event = link_of(user).event(number)) {
            ggml_backend_event_record(event, link_of(user).backend);
        }
        return device_loss();
    };
    // Not every back end orders its copies with its compute, so one without events is waited for here.
    device.wait = [](void * user, uint32_t number) {
        ggml_backend_event_t event = link_of(user).event(number);
        event != nullptr ? ggml_backend_event_wait(link_of(user).backend, event) :
                           ggml_backend_synchronize(link_of(user).backend);
        return device_loss();
    };
    device.synchronize = [](void * user, uint32_t number) {
        ggml_backend_event_t event = link_of(user).event(number);
        event != nullptr ? ggml_backend_event_synchronize(event) : ggml_backend_synchronize(link_of(user).backend);
        return device_loss();
    };
    const char * family = ggml_backend_reg_name(ggml_backend_dev_backend_reg(ggml_backend_get_device(backend)));
    // RPC's asynchronous call first copies the bytes, and its blocking one joins the same queue.
    if (std::strcmp(family, "RPC") == 0) {
        device.upload = [](void * user, uint32_t bank, size_t offset, void * memory, size_t bytes) {
            ggml_backend_tensor_set(link_of(user).banks[bank], memory, offset, bytes);
            return device_loss();
        };
    }
    // The same source built for ROCm or MUSA registers under those names.
    if (std::strcmp(family, "CUDA") == 0 && event(0) != nullptr) {
        device.cuda_event = [](void * user, uint32_t number) {
            return link_of(user).event(number)->context;
        };
        device.cuda_bank = [](void * user, uint32_t bank) {
            return link_of(user).banks[bank]->data;
        };
    }
    return device;
}

void watch_remote_devices() {
    is_lost                = false;
    ggml_backend_reg_t rpc = ggml_backend_reg_by_name("RPC");
    if (void * handler = rpc != nullptr ? ggml_backend_reg_get_proc_address(rpc, rpc_loss_handler_name) : nullptr) {
        *static_cast<rpc_loss_handler *>(handler) = [] {
            is_lost = true;
        };
    }
}

const char * device_loss() {
    return is_lost ?
               "the connection to an RPC device was lost, and its memory with it; start it and this program again" :
               nullptr;
}

}  // namespace expert_cache
