#include "load/target.h"

#include <mutex>
#include <stdexcept>

namespace expert_cache {
namespace {

struct target_slot {
    std::mutex                 mutex;
    std::weak_ptr<model_cache> cache;
};

// Global: llama_model has no field for the cache, and the server's HTTP threads have no model.
target_slot target;

}  // namespace

target_registration::target_registration(const std::shared_ptr<model_cache> & cache) {
    std::lock_guard<std::mutex> lock(target.mutex);
    if (!target.cache.expired()) {
        throw std::runtime_error("another model in this process has the cache, and only one can: free it first");
    }
    target.cache = cache;
}

target_registration::~target_registration() {
    std::lock_guard<std::mutex> lock(target.mutex);
    target.cache.reset();
}

std::shared_ptr<model_cache> target_cache() {
    std::lock_guard<std::mutex> lock(target.mutex);
    return target.cache.lock();
}

std::shared_ptr<model_cache> cache_of(const llama_model & model) {
    std::shared_ptr<model_cache> cache = target_cache();
    if (cache && &cache->model == &model) {
        return cache;
    }
    return nullptr;
}

}  // namespace expert_cache
