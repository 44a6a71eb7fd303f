// The target model's cache: the library's handles, from load to unload.
#pragma once

#include "compute/held-trace.h"
#include "compute/session.h"
#include "device/front.h"
#include "device/tier.h"
#include "load/cached-layer.h"
#include "load/first-touch.h"

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

struct llama_model;

namespace expert_cache {

class model_cache final : public tensor_source {
  public:
    // Opens the files, and takes no memory for experts yet. Throws on failure.
    model_cache(const llama_model & owner, const std::vector<std::string> & paths, std::vector<cached_layer> cached);
    ~model_cache();

    cached_tensor   locate(const ggml_tensor * weights) const override;
    expert_stream & current_stream() const override;

    // Whether any tensor is multiplied by one of the library's kernels in this mode.
    bool uses_kernel(uint32_t mode) const;

    uint64_t smallest_budget() const;

    // Fails once a file has been written to.
    expert_arena_status check_files() const;

    // For --check-tensors. It reads every expert, and throws if one has invalid data.
    void validate_experts();

    // What the host and its L1, which may be null, will need besides the arena. Call it before start().
    void reserve(const expert_arena_host_memory & host, const device_tier * tier);

    // Makes the arena, unless it has been made. Throws on failure, and can then be called again.
    const expert_arena * start();

    // Null until the arena has been made.
    const expert_arena * started_arena();

    // Sessions are kept between steps, since they learn from the routes that they see. Throws on failure.
    std::unique_ptr<session> take_session();
    void                     return_session(std::unique_ptr<session> used);

    // Each context owns its L1. It attaches it once it is planned, and detaches it before it frees it.
    void attach(device_tier & tier);
    void detach(const device_tier & tier);

    // The L1 of the context that owns this back end, or null. It is valid while that context lives.
    device_tier * tier_on(ggml_backend_t backend);

    // "" until the arena has been made.
    std::string report(uint32_t kind);

    const llama_model & model;

    // These are written only while the model loads.
    std::vector<std::unique_ptr<front>> fronts;
    uint64_t                            table_bytes = 0;  // of lookup tables that are mapped, and read by row

    held_trace  drafts;
    first_touch buffers;

  private:
    void make_arena();

    const std::vector<cached_layer>                        layers;
    std::unordered_map<const ggml_tensor *, cached_tensor> tensors;
    expert_arena_model *                                   files = nullptr;

    std::mutex                            mutex;  // guards all below
    expert_arena *                        arena           = nullptr;
    expert_arena_host_memory              host_memory     = {};
    uint64_t                              reserved_bytes  = 0;
    uint64_t                              l1_bytes_in_ram = 0;
    bool                                  will_be_pinned  = false;
    std::vector<std::unique_ptr<session>> idle_sessions;
    std::vector<device_tier *>            tiers;
};

}  // namespace expert_cache
