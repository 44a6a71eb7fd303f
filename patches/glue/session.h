// A library session as one graph's ops see it.
#pragma once

#include "stream.h"

#include <atomic>
#include <string>
#include <vector>

namespace expert_cache {

class model_cache;

class session final : public stream {
public:
    // The stream of the step that this thread is in.
    static stream & current();

    session(const model_cache & owner, const expert_arena * lender);
    ~session();

    bool         begin(uint32_t layer, uint32_t parts, const ggml_tensor * routing, const void * ids) override;
    bool         next_wave(wave & next) override;
    const void * wait(const expert_arena_lease & lease, uint32_t part) override;
    void         multiply(const expert_arena_product & product) override;
    void         forecast(const ggml_tensor * input) override;

    void end_step(bool generated);

    bool failed() const { return has_failed; }

private:
    // Notes the step's first failure.
    bool succeeded(expert_arena_status status);

    const model_cache &    cache;
    const expert_arena *   arena;
    expert_arena_session * handle = nullptr;
    std::atomic<bool>      has_failed{ false };

    const ggml_tensor *  routed_by    = nullptr;
    uint32_t             routed_layer = 0;
    uint32_t             parts_wanted = 0;
    uint32_t             parts_done   = 0;
    std::vector<int32_t> packed_ids;
};

} // namespace expert_cache
