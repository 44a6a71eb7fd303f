// One micro-batch, built and scheduled as stock does it, and kept so that it can be computed a segment at a time.
#pragma once

#include "compute/session.h"
#include "prompt/liveness.h"
#include "prompt/packed-bytes.h"
#include "prompt/staging.h"

struct llama_context;

namespace expert_cache {

class micro_batch {
  public:
    // Records the graph that the context has just allocated. Throws order_obstacle.
    micro_batch(llama_context & owner, uint32_t token_count);

    // Once the graph's inputs have been set.
    void keep_inputs();

    // Has them copied out once the last segment has been computed.
    void keep_hidden_states(const ggml_tensor * states, float * destination);

    bool has_same_cuts(const micro_batch & other) const;

    size_t segment_count() const { return segments.size(); }

    size_t carry_bytes() const { return lives.carry_bytes; }

    size_t record_bytes() const;

    const state_uses & state() const { return lives.state; }

    std::vector<expert_upload> uploads() const;

    // For computing its segments with no other graph's between them.
    void restore_all_inputs();

    // For before and after a segment, if others come between. Its share of the session's carry starts at `carry_start`.
    void resume(size_t segment, session & experts, const staging & staged, size_t carry_start);
    void suspend(size_t segment, session & experts, const staging & staged, size_t carry_start);

    // Returns once the back ends are idle. With this one, `turns_left` micro-batches have yet to go through the segment.
    ggml_status compute(size_t segment, session & experts, staging & staged, uint32_t turns_left);

    const uint32_t tokens;

  private:
    ggml_status launch(const recorded_split & split, session & experts, const staging & staged);

    llama_context &            context;
    const recorded_graph       graph;
    const std::vector<segment> segments;
    const liveness             lives;
    std::vector<packed_bytes>  inputs;
    const size_t               hidden_bytes;
    ggml_tensor                hidden_states = {};
    float *                    hidden_place  = nullptr;
};

}  // namespace expert_cache
