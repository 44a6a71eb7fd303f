// Fast's attention sums cells in the order in which they are listed. Upstream lists them as they lie, which depends on
// the other requests and, in a sliding window, on the size of the micro-batch.
#pragma once

class llama_kv_cells;
struct ggml_tensor;
struct llama_ubatch;

namespace expert_cache {

// With fast, it sorts each of the lists of cells by sequence, and then by position.
void order_cells(const llama_kv_cells & cells, const llama_ubatch & ubatch, ggml_tensor * lists);

}  // namespace expert_cache
