// One graph's experts, as the device tier and a pass use them. After one failure, every call fails until the step ends.
#pragma once

#include "base/library.h"
#include "compute/copy-contents.h"
#include "ggml-cpp.h"
#include "link/gather-link.h"

#include <map>
#include <vector>

namespace expert_cache {

// Working memory for gathering experts on a device. The session keeps it, so that decode does not allocate.
struct gather_scratch {
    std::vector<int32_t> ids;
    const ggml_tensor *  downloaded = nullptr;  // where they came from, within one segment of a pass
    std::vector<int32_t> l1_slots;              // by expert, and -1 for those that are not there
    copy_contents        contents;
    copy_contents *      staged = nullptr;      // takes its place while the copy is one that outlasts a micro-batch
    ggml_context_ptr     views;
};

class session {
  public:
    // The arena is null if workers have all the experts. Throws on failure.
    explicit session(const expert_arena * shared_arena);
    session(const session &) = delete;
    ~session();

    // `ids` are in RAM. The experts that `tier` holds, if there is one, are not gathered from RAM. False on failure.
    bool route(expert_arena_tier * tier, const ggml_tensor * weights, const ggml_tensor & ids);

    // The device's gatherer, with these as its banks. Null after a failure.
    expert_engine_gatherer * gatherer_for(ggml_backend_t backend, ggml_tensor * const * copies, size_t count);

    void gather_routed(expert_engine_gatherer * gatherer, const expert_engine_target & target);

    // Uploads the routed experts that `tier` lacks, and sets slots[expert] for all of them. False on failure.
    bool place_in_l1(expert_arena_tier *          tier,
                     uint32_t                     layer,
                     const std::vector<int32_t> & ids,
                     uint32_t                     top_k,
                     int32_t *                    slots);

    // Where a layer's input should be put before place_in_l1(), for prefetch. Null if it is of no use.
    float * room_for_input(expert_arena_tier * tier, uint32_t layer, const ggml_tensor * input);

    // Fails the step if a call to the library has failed, and then returns false.
    bool note(expert_arena_status status);

    void fail(const char * cause) { expert_engine_stream_fail(stream, cause); }

    bool has_failed() const { return expert_engine_stream_has_failed(stream); }

    // Once the step's compute has all been queued.
    void settle_devices();

    const expert_arena * const arena;
    expert_engine_stream *     stream = nullptr;
    gather_scratch             scratch;
    bool                       is_decode = false;  // of this step

  private:
    expert_arena_session * handle    = nullptr;
    expert_arena_tier *    tier_used = nullptr;  // in this step

    std::map<ggml_backend_dev_t, gather_link> gather_links;
};

// That of the graph which this thread is computing. It is null in a dry run.
session *& active_session();

}  // namespace expert_cache
