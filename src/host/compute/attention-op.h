// FLASH_ATTN_EXT, as ggml's CPU back end calls it once it has chosen its way. Every thread of the graph makes the same
// call. Both return false if no kernel stands in for the op.
#pragma once

#include <cstdint>

struct ggml_compute_params;
struct ggml_tensor;

namespace expert_cache {

// One token's heads, over this thread's stretch of the cache. ggml then joins the threads' parts.
bool attend_to_stretch(const ggml_compute_params & thread,
                       const ggml_tensor *         op,
                       int64_t                     first_position,
                       int64_t                     end_position,
                       float *                     parts,
                       int64_t                     floats_per_head);

// The whole op. The thread pool's count of chunks has been set to the number of threads.
bool attend(const ggml_compute_params & thread, const ggml_tensor * op, bool is_tiled);

}  // namespace expert_cache
