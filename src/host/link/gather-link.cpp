#include "link/gather-link.h"

#include "base/logging.h"
#include "link/traits.h"

#include <stdexcept>
#include <utility>

namespace expert_cache {

gather_link::~gather_link() {
    expert_engine_gatherer_free(handle);
}

expert_engine_gatherer * gather_link::aim_at(ggml_backend_t backend, ggml_tensor * const * copies, size_t count) {
    banks.assign(copies, copies + count);
    if (handle == nullptr && family_of(ggml_backend_get_device(backend)) == "CUDA") {
        const std::string objection = start(backend, device_link::fencing::by_events);
        if (!objection.empty()) {
            log_warning("prompts will be slower, as their experts cannot have a stream of their own: " + objection);
        }
    }
    if (handle == nullptr) {
        const std::string objection = start(backend, device_link::fencing::by_waiting);
        if (!objection.empty()) {
            throw std::runtime_error(std::string("stage upload, cause: ") + ggml_backend_name(backend) + ": " +
                                     objection);
        }
    }
    link->backend = backend;
    is_used       = true;
    return handle;
}

std::string gather_link::start(ggml_backend_t backend, device_link::fencing kind) {
    link = std::make_unique<device_link>(backend, banks, kind);

    const expert_arena_device device    = link->describe();
    const expert_arena_status status    = expert_engine_gatherer_new(arena, &device, options().pins_l2, &handle);
    const std::string         objection = status == EXPERT_ARENA_OK ? try_upload() : expert_arena_last_error();
    if (!objection.empty()) {
        expert_engine_gatherer_free(std::exchange(handle, nullptr));
    }
    return objection;
}

std::string gather_link::try_upload() {
    std::vector<uint8_t> sent(banks[0]->nb[2]);
    std::vector<uint8_t> arrived(sent.size());
    check(expert_engine_make_up(banks[0]->type, 0, sent.data(), sent.size()));
    // An earlier trial may have left the same bytes there.
    ggml_backend_tensor_set(banks[0], arrived.data(), 0, arrived.size());
    if (expert_engine_gatherer_trial(handle, sent.data(), sent.size()) != EXPERT_ARENA_OK) {
        return expert_arena_last_error();
    }
    ggml_backend_tensor_get_async(link->backend, banks[0], arrived.data(), 0, arrived.size());
    ggml_backend_synchronize(link->backend);
    return arrived == sent ? "" : "an expert that was uploaded came back changed";
}

expert_arena_status gather_link::end_step() {
    return std::exchange(is_used, false) ? expert_engine_gatherer_end_step(handle) : EXPERT_ARENA_OK;
}

}  // namespace expert_cache
