// The library's results do not depend on how the work is cut, so all that is decided here is speed.

#include "compute/fast-attention-op.h"

#include "compute/attention-call.h"

#include <algorithm>
#include <numeric>

namespace expert_cache {
namespace {

constexpr int64_t queries_per_item = 128;  // as many as share one unpacking of the cache
constexpr int64_t few_queries      = 32;   // for one KV head; below this, reading the cache is most of the work
constexpr int64_t long_cache       = 512;  // from here on, one token's strands repay a barrier

size_t floats_of_parts(const ggml_tensor * op) {
    return EXPERT_ARENA_STRANDS * op->ne[1] * (2 + op->ne[0]);
}

bool is_better_by_strand(const ggml_compute_params & thread, const ggml_tensor * op) {
    const bool has_one_token = op->ne[2] * op->ne[3] == 1;
    const bool has_room      = 2 * floats_of_parts(op) * sizeof(float) <= thread.wsize;
    return has_one_token && has_room && thread.nth > 1 && op->src[3]->ne[0] >= long_cache;
}

// A strand takes whole rows of the cache, which memory gives faster than each row's few heads.
void attend_by_strand(const ggml_compute_params & thread, const stand_in & kernels, const ggml_tensor * op) {
    const int64_t heads = op->ne[1];

    expert_arena_rows parts = {};
    parts.size              = sizeof(parts);
    parts.start             = thread.wdata;
    parts.head_stride       = (2 + op->ne[0]) * sizeof(float);
    parts.stride            = heads * parts.head_stride;

    attention_call call(thread, kernels, op, floats_of_parts(op));
    const int64_t  items       = std::lcm(thread.nth, EXPERT_ARENA_STRANDS);
    const int64_t  head_groups = items / EXPERT_ARENA_STRANDS;
    for (int64_t item = thread.ith; item < items; item += thread.nth) {
        const int64_t group = item / EXPERT_ARENA_STRANDS;
        call.select(0, { 0, 1 }, { heads * group / head_groups, heads * (group + 1) / head_groups });
        call.run_one_strand(item % EXPERT_ARENA_STRANDS, parts);
    }
    ggml_barrier(thread.threadpool);
    call.select(0, { 0, 1 }, share_of(thread, heads));
    call.join_strands(parts);
}

void attend_by_query(const ggml_compute_params & thread, const stand_in & kernels, const ggml_tensor * op) {
    const int64_t heads  = op->ne[1];
    const int64_t tokens = op->ne[2];
    const int64_t group  = heads / op->src[1]->ne[2];

    const int64_t item_heads  = tokens * group < few_queries ? divide_up(heads, thread.nth) : group;
    const int64_t item_tokens = std::max<int64_t>(1, queries_per_item / group);

    const attention_items items(op, item_tokens, item_heads);

    const bool has_more_items = items.count() > thread.nth;
    if (has_more_items) {
        if (thread.ith == 0) {
            // Each thread starts with the item of its own number.
            ggml_threadpool_chunk_set(thread.threadpool, thread.nth);
        }
        ggml_barrier(thread.threadpool);
    }
    attention_call call(thread, kernels, op, 0);
    int64_t        item = thread.ith;
    while (item < items.count()) {
        call.select(items.sequence_of(item), items.tokens_of(item), items.heads_of(item));
        call.run_in_strands();
        item = has_more_items ? ggml_threadpool_chunk_add(thread.threadpool, 1) : items.count();
    }
}

}  // namespace
}  // namespace expert_cache

bool expert_cache_fast_attention(const ggml_compute_params * params, ggml_tensor * op) {
    using namespace expert_cache;
    const stand_in * kernels = stand_in_for(op);
    if (kernels == nullptr || !kernels->is_fast() || params->use_ref) {
        return false;
    }
    if (is_better_by_strand(*params, op)) {
        attend_by_strand(*params, *kernels, op);
    } else {
        attend_by_query(*params, *kernels, op);
    }
    return true;
}
