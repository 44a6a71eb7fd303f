// The target model's cache: the library's handles, from load to unload.
#pragma once

#include "compute/expert-stream.h"
#include "hooks/tools.h"

#include <memory>
#include <mutex>
#include <unordered_map>

namespace expert_cache {

class device_tier;
class front;
class session;

struct cached_layer {
    uint32_t                         block;
    uint32_t                         experts;
    uint32_t                         top_k;
    bool                             is_feed_forward;
    std::vector<const ggml_tensor *> tensors;
    std::vector<expert_arena_part>   parts;
};

// Throws std::runtime_error with the library's message.
void check(expert_arena_status status);

void log_info(const std::string & text);

// Asks for huge pages under a host buffer, and that it is never paged out.
void keep_resident(ggml_backend_buffer_t buffer);

// Gives the library each layer's router, for its forecasts.
void lend_routers(const llama_model &               model,
                  const std::vector<cached_layer> & layers,
                  const expert_arena_model *        files);

class model_cache {
  public:
    static std::shared_ptr<model_cache> open(const llama_model &               model,
                                             const std::vector<std::string> &  paths,
                                             const std::vector<cached_layer> & layers);

    // Null if there is none.
    static std::shared_ptr<model_cache> current();

    // Null also if it is another model's.
    static std::shared_ptr<model_cache> of(const llama_model & model);

    model_cache(const llama_model &               owner,
                const std::vector<std::string> &  paths,
                const std::vector<cached_layer> & cached);
    ~model_cache();

    place locate(const ggml_tensor * weights) const;

    bool uses_kernel(uint32_t mode) const;

    uint64_t full_budget() const;

    // Makes the arena and L1, unless they have been made. Throws on failure.
    void start(uint64_t reserved_bytes);

    // Sessions are kept between steps, since they learn.
    std::unique_ptr<session> take_session();
    void                     return_session(std::unique_ptr<session> used);

    std::string report(uint32_t kind);

    const llama_model &             model;
    const std::vector<cached_layer> layers;
    expert_arena_model *            files       = nullptr;
    uint64_t                        table_bytes = 0;  // of lookup tables that are mapped, and read by row

    std::vector<std::unique_ptr<front>> fronts;
    device_tier *                       tier = nullptr;  // the context's, while it lives

  private:
    void make_arena(uint64_t reserved_bytes);

    std::unordered_map<const ggml_tensor *, place> places;

    std::mutex                            mutex;
    expert_arena *                        arena = nullptr;
    std::vector<std::unique_ptr<session>> idle_sessions;
};

}  // namespace expert_cache
