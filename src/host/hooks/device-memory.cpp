#include "hooks/device-memory.h"

#include "base/failure-record.h"
#include "load/model-cache.h"
#include "src/llama-impl.h"
#include "src/llama-model.h"

#include <stdexcept>

namespace expert_cache {
namespace {

void record_shortage(const llama_model & model, const std::string & what) {
    std::string cause = "stage allocation, cause: out of memory: " + what;
    for (const llama_device & device : model.devices) {
        size_t free_bytes  = 0;
        size_t total_bytes = 0;
        ggml_backend_dev_memory(device.dev, &free_bytes, &total_bytes);
        cause += format("; %s has %zu MiB free", ggml_backend_dev_name(device.dev), free_bytes >> 20);
    }
    record_failure(cause, failure_kind::memory_shortage);
}

}  // namespace

bool reserve_buffers(const llama_model & model, bool & needs_reserve, const std::function<void()> & reserve) {
    try {
        reserve();
        return true;
    } catch (const std::runtime_error & error) {
        if (!cache_of(model)) {
            throw;
        }
        record_shortage(model, error.what());
        needs_reserve = true;
        return false;
    }
}

void note_failed_allocation(const llama_model & model, bool & needs_reserve) {
    if (cache_of(model)) {
        record_shortage(model, "a graph's compute buffers cannot be allocated");
        needs_reserve = true;
    }
}

}  // namespace expert_cache
