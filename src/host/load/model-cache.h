// The target: the one model in a process that has the cache. The engine has its experts; this has what llama.cpp owns.
#pragma once

#include "compute/session.h"
#include "device/front.h"
#include "device/tier.h"

#include <memory>
#include <mutex>
#include <string>

struct llama_model;

namespace expert_cache {

class model_cache {
  public:
    // Opens the files, and takes no memory for experts yet. Throws on failure, as when there is a target already.
    static std::shared_ptr<model_cache> open(const llama_model & owner, const expert_engine_load & load);

    // Does nothing unless this model is the target.
    static void close(const llama_model & owner);

    model_cache(const llama_model & owner, const expert_engine_load & load);

    ~model_cache();

    // Makes the arena, unless it has been made. It is null if workers have all the experts. Throws on failure, and can
    // then be called again.
    const expert_arena * start();

    bool has_started();

    // Sessions are kept between steps, since they learn from the routes that they see. Throws on failure.
    std::unique_ptr<session> take_session();
    void                     return_session(std::unique_ptr<session> used);

    // Each context owns its L1. It attaches it once it is planned, and detaches it before it frees it.
    void attach(device_tier & tier);
    void detach(const device_tier & tier);

    // The L1 of the context that owns this back end, or null. It is valid while that context lives.
    device_tier * tier_on(ggml_backend_t backend);

    const llama_model &                 model;
    const bool                          has_own_experts;
    const std::vector<std::string>      workers;  // their addresses
    std::vector<std::unique_ptr<front>> fronts;   // written only while the model loads

  private:
    std::mutex                            mutex;  // guards all below
    expert_arena *                        arena = nullptr;
    std::vector<std::unique_ptr<session>> idle_sessions;
    std::vector<device_tier *>            tiers;
};

// Null if there is no target.
std::shared_ptr<model_cache> target_cache();

// Null unless this model is the target.
std::shared_ptr<model_cache> cache_of(const llama_model & model);

}  // namespace expert_cache
