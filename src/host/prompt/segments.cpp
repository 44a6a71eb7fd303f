#include "prompt/segments.h"

#include "base/library.h"

namespace expert_cache {
namespace {

// Those on workers are numbered apart from this machine's.
std::optional<int64_t> layer_of(const ggml_tensor * weights) {
    constexpr int64_t first_on_workers = int64_t(1) << 32;
    if (const std::optional<cached_tensor> cached = locate(weights)) {
        return cached->layer;
    }
    uint32_t turn = 0;
    if (expert_engine_locate_on_worker(weights, &turn)) {
        return first_on_workers + turn;
    }
    return std::nullopt;
}

class cutter {
  public:
    void add(const recorded_graph & graph, const recorded_split & split) {
        begin_part(split.backend, split.nodes.first);
        for (const scheduled_copy & copy : split.copies) {
            cut_before(copy.from);
            part().copies.push_back(copy);
        }
        for (int index = split.nodes.first; index < split.nodes.end; ++index) {
            const ggml_tensor * node = graph.node(index);
            if (node->op == GGML_OP_MUL_MAT_ID) {
                cut_before(node->src[0]);
            }
            part().nodes.end = index + 1;
        }
    }

    std::vector<segment> segments = std::vector<segment>(1);

  private:
    recorded_split & part() { return segments.back().splits.back(); }

    void begin_part(ggml_backend_t backend, int first_node) {
        segments.back().splits.push_back({
            backend, { first_node, first_node },
             {}
        });
    }

    // Does nothing unless these are cached experts of another layer.
    void cut_before(const ggml_tensor * weights) {
        const std::optional<int64_t> layer = layer_of(weights);
        if (!layer || *layer == segments.back().layer) {
            return;
        }
        ggml_backend_t backend   = part().backend;
        const int      next_node = part().nodes.end;
        segments.push_back({ *layer, {} });
        begin_part(backend, next_node);
    }
};

}  // namespace

std::vector<segment> cut_into_segments(const recorded_graph & graph) {
    cutter cuts;
    for (const recorded_split & split : graph.splits()) {
        cuts.add(graph, split);
    }
    return std::move(cuts.segments);
}

}  // namespace expert_cache
