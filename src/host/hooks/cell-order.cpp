#include "hooks/cell-order.h"

#include "base/library.h"
#include "src/llama-batch.h"
#include "src/llama-kv-cells.h"

#include <algorithm>
#include <tuple>

namespace expert_cache {
namespace {

// A cell that sequences share comes before those that they do not, so that each one's own stay in order.
int32_t owner_of(const llama_kv_cells & cells, const llama_ubatch & ubatch, int32_t cell) {
    int32_t owners = 0;
    int32_t owner  = 0;
    for (uint32_t index = 0; index < ubatch.n_seqs_unq; ++index) {
        if (cells.seq_has(cell, ubatch.seq_id_unq[index])) {
            owner = index;
            ++owners;
        }
    }
    return owners > 1 ? -1 : owner;
}

}  // namespace

void order_cells(const llama_kv_cells & cells, const llama_ubatch & ubatch, ggml_tensor * lists) {
    if (!options().is_fast) {
        return;
    }
    const bool are_mixed = lists->ne[1] < ubatch.n_seqs_unq;

    const auto place_of = [&](int32_t cell) {
        return std::make_tuple(are_mixed ? owner_of(cells, ubatch, cell) : 0, cells.pos_get(cell), cell);
    };
    const auto goes_before = [&](int32_t one, int32_t other) {
        return place_of(one) < place_of(other);
    };
    for (int64_t list = 0; list < lists->ne[1]; ++list) {
        int32_t * first = static_cast<int32_t *>(lists->data) + list * lists->ne[0];
        int32_t * end   = std::find(first, first + lists->ne[0], -1);
        if (!std::is_sorted(first, end, goes_before)) {
            std::sort(first, end, goes_before);
        }
    }
}

}  // namespace expert_cache
