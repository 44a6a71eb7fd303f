#include "compute/attention-op.h"

#include "compute/attention-call.h"

#include <algorithm>

namespace expert_cache {
namespace {

constexpr int64_t tile_tokens      = 64;
constexpr int64_t items_per_thread = 4;

}  // namespace

bool attend_to_stretch(const ggml_compute_params & thread,
                       const ggml_tensor *         op,
                       int64_t                     first_position,
                       int64_t                     end_position,
                       float *                     parts,
                       int64_t                     floats_per_head) {
    const stand_in * kernels = stand_in_for(op);
    if (kernels == nullptr) {
        return false;
    }
    // The parts end what ggml keeps in the work buffer, and the first thread's come first.
    const int64_t  heads      = op->src[0]->ne[2];
    const float *  first_part = parts - thread.ith * (floats_per_head / thread.nth);
    const size_t   taken      = first_part + heads * floats_per_head - static_cast<const float *>(thread.wdata);
    attention_call call(thread, *kernels, op, std::min(taken, thread.wsize / sizeof(float)));
    if (!call.has_room_by_position()) {
        return false;
    }
    call.select(0, { 0, 1 }, { 0, heads });
    call.run_in_parts({ first_position, end_position }, parts, floats_per_head);
    return true;
}

bool attend(const ggml_compute_params & thread, const ggml_tensor * op, bool is_tiled) {
    const stand_in * kernels = stand_in_for(op);
    if (kernels == nullptr || thread.use_ref) {
        return false;
    }
    attention_call call(thread, *kernels, op, 0);
    if (!is_tiled && !call.has_room_by_position()) {
        return false;
    }
    const int64_t tokens    = op->src[0]->ne[1];
    const int64_t heads     = op->src[0]->ne[2];
    const int64_t sequences = op->src[0]->ne[3];

    // By position, a token's heads stay together unless that would leave threads idle.
    const bool    has_enough_tokens = tokens * sequences >= items_per_thread * thread.nth;
    const int64_t shared_heads      = has_enough_tokens ? heads : divide_up(heads, thread.nth);
    const int64_t item_heads        = is_tiled ? 1 : shared_heads;
    const int64_t item_tokens       = is_tiled ? tile_tokens : 1;

    const attention_items items(op, item_tokens, item_heads);

    int64_t item = thread.ith;
    while (item < items.count()) {
        call.select(items.sequence_of(item), items.tokens_of(item), items.heads_of(item));
        if (is_tiled) {
            call.run_by_tile();
        } else {
            call.run_by_position();
        }
        item = ggml_threadpool_chunk_add(thread.threadpool, 1);
    }
    return true;
}

}  // namespace expert_cache
