// A library session, as one graph's ops use it.
#pragma once

#include "compute/expert-stream.h"
#include "ggml-cpp.h"

#include <atomic>
#include <vector>

namespace expert_cache {

// Longer batches are prefill, even if every token has an output.
constexpr int64_t longest_decode_batch = 32;

// Only generated tokens go to the trace.
enum class batch_kind { prompt, generated };

// Working memory for gathering experts on a device. The session keeps it, so that decode does not allocate.
struct gather_scratch {
    std::vector<int32_t> ids;
    std::vector<bool>    is_copied;         // by expert
    std::vector<bool> *  staged = nullptr;  // takes its place while the copy is one that outlasts a micro-batch
    std::vector<bool>    left_out;          // of the present routes, as they were staged already
    ggml_context_ptr     views;
};

class session final : public expert_stream {
  public:
    // Throws on failure.
    session(const expert_arena * arena, std::vector<uint32_t> experts_by_layer);
    ~session();

    bool         begin(uint32_t layer, uint32_t parts, const ggml_tensor * routing, const void * ids) override;
    bool         next_wave(wave & next) override;
    const void * wait(const expert_arena_lease & lease, uint32_t part) override;
    void         multiply(const expert_arena_product & product) override;
    void         forecast(const ggml_tensor * input) override;
    void         computed() override;

    // As begin(), but the waves leave out the experts that `tier` holds, if there is one.
    bool begin_with_l1(expert_arena_tier * tier,
                       uint32_t            layer,
                       uint32_t            parts,
                       const ggml_tensor * routing,
                       const void *        ids);

    // The slots of the experts that were left out, by expert, and -1 for the others. Empty if there was no tier.
    const std::vector<int32_t> & l1_slots() const { return slots_in_l1; }

    // Uploads the routed experts that `tier` lacks, and sets slots[expert] for all of them. False on failure.
    bool place_in_l1(expert_arena_tier *          tier,
                     uint32_t                     layer,
                     const std::vector<int32_t> & ids,
                     uint32_t                     top_k,
                     int32_t *                    slots);

    // Makes the next begin() give the library its ids, even if the last had the same routing tensor.
    void forget_routes() { routes.routing = nullptr; }

    // Makes this step a pass of several micro-batches, with memory lent by the arena. False if it cannot lend so much.
    bool begin_pass(size_t carry_bytes);
    void store_carry(size_t offset, const void * bytes, size_t count);
    void load_carry(size_t offset, void * bytes, size_t count);

    // Fails the step if a call to the library has failed. Only a step's first failure is reported.
    void note(expert_arena_status status);
    void fail(const char * cause);

    // Where a layer's input should be put before place_in_l1(), for prefetch. Null if it is of no use.
    float * room_for_input(expert_arena_tier * tier, uint32_t layer, const ggml_tensor * input);

    bool has_failed() const { return failed; }

    // Keeps this graph's lines of the trace back. Returns how many there are.
    size_t hold_trace();

    // Makes the session ready for another graph. Returns false if this one failed.
    bool end_step(batch_kind kind);

    const expert_arena * const arena;
    gather_scratch             scratch;

  private:
    // The routes that the library was last given. A layer's gate, up and down share them.
    struct current_routes {
        const ggml_tensor * routing      = nullptr;
        uint32_t            layer        = 0;
        uint32_t            parts_wanted = 0;  // by the op that is running
        uint32_t            parts_begun  = 0;  // by all ops so far
    };

    bool continues_routes(const expert_arena_tier * tier,
                          uint32_t                  layer,
                          uint32_t                  parts,
                          const ggml_tensor *       routing) const;
    void pack_ids(const ggml_tensor * routing, const void * ids);

    const std::vector<uint32_t> expert_counts;        // by layer
    expert_arena_session *      handle    = nullptr;
    expert_arena_tier *         tier_used = nullptr;  // in this step
    std::atomic<bool>           failed{ false };
    current_routes              routes;
    std::vector<int32_t>        packed_ids;
    std::vector<int32_t>        slots_in_l1;
};

}  // namespace expert_cache
