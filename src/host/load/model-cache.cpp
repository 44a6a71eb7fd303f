#include "load/model-cache.h"

#include "base/logging.h"

#include <algorithm>

namespace expert_cache {
namespace {

// Global: llama_model has no field for the cache. A process that ends with its model loaded does not close it.
std::mutex                     target_mutex;
std::shared_ptr<model_cache> & target = *new std::shared_ptr<model_cache>();

std::vector<std::string> workers_in(const expert_engine_load & load) {
    std::vector<std::string> addresses;
    for (size_t index = 0; index < load.share_count; ++index) {
        addresses.emplace_back(load.shares[index].address);
    }
    return addresses;
}

}  // namespace

std::shared_ptr<model_cache> model_cache::open(const llama_model & owner, const expert_engine_load & load) {
    log_info(version());
    check(expert_engine_open(&load), "expert cache: ");
    std::lock_guard<std::mutex> lock(target_mutex);
    target = std::make_shared<model_cache>(owner, load);
    return target;
}

void model_cache::close(const llama_model & owner) {
    // Its arena may take seconds to write to an SSD, so it goes after the lock.
    const std::shared_ptr<model_cache> ending = cache_of(owner);
    if (ending) {
        std::lock_guard<std::mutex> lock(target_mutex);
        target.reset();
    }
}

model_cache::model_cache(const llama_model & owner, const expert_engine_load & load) :
    model(owner),
    has_own_experts(load.expert_count > 0),
    workers(workers_in(load)) {}

model_cache::~model_cache() {
    idle_sessions.clear();
    fronts.clear();
    expert_arena_free(arena);
    expert_engine_close();
}

const expert_arena * model_cache::start() {
    std::lock_guard<std::mutex> lock(mutex);
    if (arena == nullptr && has_own_experts) {
        check(expert_engine_start(&arena));
    }
    return arena;
}

bool model_cache::has_started() {
    std::lock_guard<std::mutex> lock(mutex);
    return arena != nullptr || !has_own_experts;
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
    return target;
}

std::shared_ptr<model_cache> cache_of(const llama_model & model) {
    std::shared_ptr<model_cache> cache = target_cache();
    if (cache && &cache->model == &model) {
        return cache;
    }
    return nullptr;
}

}  // namespace expert_cache
