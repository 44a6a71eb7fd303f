// One graph's experts, as the device tier and a pass use them. After one failure, every call fails until the step ends.
#pragma once

#include "base/library.h"
#include "ggml-cpp.h"

#include <vector>

namespace expert_cache {

// As many of a batch's routed experts as RAM can hold at once.
struct wave {
    const expert_arena_lease * leases    = nullptr;
    size_t                     count     = 0;
    size_t                     remaining = 0;
};

// Working memory for gathering experts on a device. The session keeps it, so that decode does not allocate.
struct gather_scratch {
    std::vector<int32_t> ids;
    std::vector<int32_t> l1_slots;          // by expert, and -1 for those that are not there
    std::vector<bool>    is_copied;         // by expert
    std::vector<bool> *  staged = nullptr;  // takes its place while the copy is one that outlasts a micro-batch
    ggml_context_ptr     views;
};

class session {
  public:
    // Throws on failure.
    explicit session(const expert_arena * shared_arena);
    session(const session &) = delete;
    ~session();

    // `ids` are in RAM. The waves leave out the experts that `tier` holds, if there is one. False on failure.
    bool route(expert_arena_tier * tier, const ggml_tensor * weights, const ggml_tensor & ids);

    // Ends the leases of the wave before. False on failure.
    bool next_wave(uint32_t part, wave & next);

    // Blocks until the part has been read. Null on failure.
    const void * wait(const expert_arena_lease & lease, uint32_t part);

    // Uploads the routed experts that `tier` lacks, and sets slots[expert] for all of them. False on failure.
    bool place_in_l1(expert_arena_tier *          tier,
                     uint32_t                     layer,
                     const std::vector<int32_t> & ids,
                     uint32_t                     top_k,
                     int32_t *                    slots);

    // Where a layer's input should be put before place_in_l1(), for prefetch. Null if it is of no use.
    float * room_for_input(expert_arena_tier * tier, uint32_t layer, const ggml_tensor * input);

    // Makes this step a pass of several micro-batches, with memory lent by the arena. False if it cannot lend so much.
    bool begin_pass(size_t carry_bytes);
    void store_carry(size_t offset, const void * bytes, size_t count);
    void load_carry(size_t offset, void * bytes, size_t count);

    // Fails the step if a call to the library has failed, and then returns false.
    bool note(expert_arena_status status);

    void fail(const char * cause) { expert_engine_stream_fail(stream, cause); }

    bool has_failed() const { return expert_engine_stream_has_failed(stream); }

    // Once the step's compute has all been queued.
    void settle_l1();

    const expert_arena * const arena;
    expert_engine_stream *     stream = nullptr;
    gather_scratch             scratch;

  private:
    expert_arena_session * handle    = nullptr;
    expert_arena_tier *    tier_used = nullptr;  // in this step
};

// That of the graph which this thread is computing. It is null in a dry run.
session *& active_session();

}  // namespace expert_cache
