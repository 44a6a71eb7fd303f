// A copy of what the scheduler is about to do, which outlives llama.cpp's own graph. Its tensors keep their addresses
// in the compute buffers, so a back end that is given its nodes does just what it would have done.
#pragma once

#include "compute/scheduler.h"
#include "ggml-cpp.h"

#include <deque>
#include <stdexcept>
#include <unordered_map>
#include <vector>

namespace expert_cache {

// Says why a graph must be computed in stock's order.
struct order_obstacle : std::runtime_error {
    using std::runtime_error::runtime_error;
};

struct node_range {
    int first;
    int end;
};

struct recorded_split {
    ggml_backend_t              backend;
    node_range                  nodes;
    std::vector<scheduled_copy> copies;  // in the order that they are made
};

// Whether other graphs overwrite it. Weights and the KV cache are not in such memory.
bool is_in_compute_buffer(const ggml_tensor * tensor);

class recorded_graph {
  public:
    // Throws order_obstacle.
    explicit recorded_graph(ggml_backend_sched_t scheduler);

    const std::vector<recorded_split> & splits() const { return all_splits; }

    ggml_tensor * node(int index) const { return ggml_graph_node(graph, index); }

    ggml_cgraph view(node_range nodes) const;

    // The memory that it takes.
    size_t size() const;

  private:
    using clone_map = std::unordered_map<ggml_tensor *, ggml_tensor *>;

    ggml_tensor * clone(ggml_tensor * original, clone_map & clones);
    void make_graph(const std::vector<ggml_tensor *> & nodes, const ggml_cgraph & original, const clone_map & clones);

    std::deque<ggml_tensor>     tensors;
    std::vector<recorded_split> all_splits;
    ggml_context_ptr            context;
    ggml_cgraph *               graph = nullptr;
};

}  // namespace expert_cache
