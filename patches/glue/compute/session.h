// A library session as one graph's ops see it.
#pragma once

#include "compute/expert-stream.h"

#include <atomic>
#include <string>
#include <vector>

namespace expert_cache {

class model_cache;

// Longer batches are prefill, even if every token has an output.
constexpr int64_t longest_decode_batch = 32;

class session final : public stream {
  public:
    // The stream of the step that this thread is in.
    static stream & current();

    // The same, or null in a rehearsal or if the step could get no session.
    static session * active();

    session(const model_cache & owner, const expert_arena * lender);
    ~session();

    bool         begin(uint32_t layer, uint32_t parts, const ggml_tensor * routing, const void * ids) override;
    bool         next_wave(wave & next) override;
    const void * wait(const expert_arena_lease & lease, uint32_t part) override;
    void         multiply(const expert_arena_product & product) override;
    void         forecast(const ggml_tensor * input) override;
    void         computed() override;

    // As begin(), but the waves leave out the experts that `tier` holds. lent_slots() says where those are.
    bool begin_past(expert_arena_tier * tier,
                    uint32_t            layer,
                    uint32_t            parts,
                    const ggml_tensor * routing,
                    const void *        ids);

    // By expert; -1 for one that is not lent.
    const std::vector<int32_t> & lent_slots() const { return slots_lent; }

    bool place(expert_arena_tier *          tier,
               uint32_t                     layer,
               const std::vector<int32_t> & ids,
               uint32_t                     top_k,
               int32_t *                    slots);

    // Notes the step's first failure.
    bool succeeded(expert_arena_status status);

    // Returns false if the step failed.
    bool end_step(bool generated);

    const expert_arena * const arena;

  private:
    const model_cache &    cache;
    expert_arena_tier *    tier_used = nullptr;
    expert_arena_session * handle    = nullptr;
    std::atomic<bool>      has_failed{ false };

    const ggml_tensor *  routed_by    = nullptr;
    uint32_t             routed_layer = 0;
    uint32_t             parts_wanted = 0;
    uint32_t             parts_done   = 0;
    std::vector<int32_t> packed_ids;
    std::vector<int32_t> slots_lent;
};

}  // namespace expert_cache
