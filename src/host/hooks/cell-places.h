// Upstream saves only the cells that a sliding window still sees, and packs them together as it restores them. Attention
// then sums in another order, and the sequence cannot be cut back. These keep a KV cache's cells as they lie.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

class llama_io_read_i;
class llama_io_write_i;
class llama_kv_cells;

namespace expert_cache {

// The functions below do nothing outside of one.
class cell_places_scope {
  public:
    cell_places_scope();
    cell_places_scope(const cell_places_scope &) = delete;
    ~cell_places_scope();
};

// Whether a sequence's state includes the cells that its window has left behind.
bool keeps_masked_cells();

// Each range has its first cell, and the one after its last. `head` is where the search for a free cell starts.
void write_cell_places(llama_io_write_i & io, const std::vector<std::pair<uint32_t, uint32_t>> & ranges, uint32_t head);

// If the cells that were saved are all free, it puts them in `places` and returns the head.
std::optional<uint32_t> read_cell_places(llama_io_read_i &       io,
                                         const llama_kv_cells &  cells,
                                         std::vector<uint32_t> & places);

}  // namespace expert_cache
