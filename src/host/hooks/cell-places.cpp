#include "hooks/cell-places.h"

#include "src/llama-io.h"
#include "src/llama-kv-cells.h"

namespace expert_cache {
namespace {

// Thread-local: each kind of memory passes a state on to its KV caches, with no parameter for this.
thread_local bool is_keeping_places = false;

}  // namespace

cell_places_scope::cell_places_scope() {
    is_keeping_places = true;
}

cell_places_scope::~cell_places_scope() {
    is_keeping_places = false;
}

bool keeps_masked_cells() {
    return is_keeping_places;
}

void write_cell_places(llama_io_write_i &                                 io,
                       const std::vector<std::pair<uint32_t, uint32_t>> & ranges,
                       uint32_t                                           head) {
    if (!is_keeping_places) {
        return;
    }
    std::vector<uint32_t> places;
    for (const auto & [first, end] : ranges) {
        for (uint32_t place = first; place < end; ++place) {
            places.push_back(place);
        }
    }
    io.write(places.data(), places.size() * sizeof(uint32_t));
    io.write(&head, sizeof(head));
}

std::optional<uint32_t> read_cell_places(llama_io_read_i &       io,
                                         const llama_kv_cells &  cells,
                                         std::vector<uint32_t> & places) {
    if (!is_keeping_places) {
        return std::nullopt;
    }
    std::vector<uint32_t> saved(places.size());
    uint32_t              head = 0;
    io.read(saved.data(), saved.size() * sizeof(uint32_t));
    io.read(&head, sizeof(head));

    if (head > cells.size()) {
        return std::nullopt;
    }
    for (const uint32_t place : saved) {
        if (place >= cells.size() || !cells.is_empty(place)) {
            return std::nullopt;
        }
    }
    places = std::move(saved);
    return head;
}

}  // namespace expert_cache
