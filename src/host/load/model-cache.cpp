#include "load/model-cache.h"

#include "base/logging.h"
#include "link/loss-watch.h"

#include <algorithm>

namespace expert_cache {
namespace {

// Global: llama_model has no field for the cache.
std::mutex                 target_mutex;
std::weak_ptr<model_cache> target;

}  // namespace

std::shared_ptr<model_cache> model_cache::open(const llama_model & owner, const expert_engine_load & load) {
    log_info(version());
    check(expert_engine_open(&load), "expert cache: ");
    const auto                  cache = std::make_shared<model_cache>(owner);
    std::lock_guard<std::mutex> lock(target_mutex);
    target = cache;
    return cache;
}

model_cache::~model_cache() {
    idle_sessions.clear();
    fronts.clear();
    expert_arena_free(arena);
    expert_engine_close();
}

const expert_arena * model_cache::start() {
    std::lock_guard<std::mutex> lock(mutex);
    if (arena == nullptr) {
        check(expert_engine_start(&arena));
        watch_for_device_loss();
    }
    return arena;
}

const expert_arena * model_cache::started_arena() {
    std::lock_guard<std::mutex> lock(mutex);
    return arena;
}

std::unique_ptr<session> model_cache::take_session() {
    // A tool that makes its context by itself has not started the cache, and a server may have woken without room
    // for it.
    const expert_arena * started = start();

    std::lock_guard<std::mutex> lock(mutex);
    if (!idle_sessions.empty()) {
        std::unique_ptr<session> taken = std::move(idle_sessions.back());
        idle_sessions.pop_back();
        return taken;
    }
    return std::make_unique<session>(started);
}

void model_cache::return_session(std::unique_ptr<session> used) {
    std::lock_guard<std::mutex> lock(mutex);
    idle_sessions.push_back(std::move(used));
}

void model_cache::attach(device_tier & tier) {
    std::lock_guard<std::mutex> lock(mutex);
    tiers.push_back(&tier);
}

void model_cache::detach(const device_tier & tier) {
    std::lock_guard<std::mutex> lock(mutex);
    tiers.erase(std::remove(tiers.begin(), tiers.end(), &tier), tiers.end());
}

device_tier * model_cache::tier_on(ggml_backend_t backend) {
    std::lock_guard<std::mutex> lock(mutex);
    for (device_tier * tier : tiers) {
        if (tier->uses(backend)) {
            return tier;
        }
    }
    return nullptr;
}

std::shared_ptr<model_cache> target_cache() {
    std::lock_guard<std::mutex> lock(target_mutex);
    return target.lock();
}

std::shared_ptr<model_cache> cache_of(const llama_model & model) {
    std::shared_ptr<model_cache> cache = target_cache();
    if (cache && &cache->model == &model) {
        return cache;
    }
    return nullptr;
}

}  // namespace expert_cache
