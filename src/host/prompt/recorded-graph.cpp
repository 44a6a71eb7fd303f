#include "prompt/recorded-graph.h"

#include "ggml/src/ggml-impl.h"

#include <algorithm>

namespace expert_cache {
namespace {

// Weights and caches live as long as the context, and others know them by their address.
bool outlives_graph(const ggml_tensor * tensor) {
    const bool is_leaf = tensor->op == GGML_OP_NONE && tensor->view_src == nullptr;
    return is_leaf && tensor->buffer != nullptr && !is_in_compute_buffer(tensor);
}

// Its parameters point into the graph that it was built for.
bool is_custom(ggml_op op) {
    return op == GGML_OP_CUSTOM || op == GGML_OP_MAP_CUSTOM1 || op == GGML_OP_MAP_CUSTOM2 || op == GGML_OP_MAP_CUSTOM3;
}

order_obstacle keeps_tensor_state() {
    return order_obstacle("a back end keeps state of its own for each tensor");
}

}  // namespace

bool is_in_compute_buffer(const ggml_tensor * tensor) {
    if (tensor->buffer == nullptr) {
        return false;
    }
    return ggml_backend_buffer_get_usage(tensor->buffer) == GGML_BACKEND_BUFFER_USAGE_COMPUTE;
}

recorded_graph::recorded_graph(ggml_backend_sched_t scheduler) {
    const std::vector<scheduled_split> originals = splits_of(scheduler);

    clone_map                  clones;
    std::vector<ggml_tensor *> nodes;
    for (const scheduled_split & original : originals) {
        if (ggml_backend_dev_type(ggml_backend_get_device(original.backend)) == GGML_BACKEND_DEVICE_TYPE_META) {
            throw keeps_tensor_state();
        }
        recorded_split split = {};
        split.backend        = original.backend;
        for (const scheduled_copy & copy : original.copies) {
            split.copies.push_back({ clone(copy.from, clones), clone(copy.to, clones), copy.is_host_weight });
        }
        // Weights go last, since the callback that copies them reads the routes.
        std::stable_partition(split.copies.begin(), split.copies.end(),
                              [](const scheduled_copy & copy) { return !copy.is_host_weight; });

        split.nodes.first = nodes.size();
        for (int index = 0; index < original.nodes->n_nodes; ++index) {
            nodes.push_back(clone(original.nodes->nodes[index], clones));
        }
        split.nodes.end = nodes.size();
        all_splits.push_back(std::move(split));
    }
    // The splits are views of one graph, and share its counts of uses.
    make_graph(nodes, *originals.front().nodes, clones);
}

// Nodes are met after their sources, so this never recurses far.
ggml_tensor * recorded_graph::clone(ggml_tensor * original, clone_map & clones) {
    if (original == nullptr) {
        return nullptr;
    }
    const auto known = clones.find(original);
    if (known != clones.end()) {
        return known->second;
    }
    if (outlives_graph(original)) {
        clones[original] = original;
        return original;
    }
    if (original->extra != nullptr) {
        throw keeps_tensor_state();
    }
    if (is_custom(original->op)) {
        throw order_obstacle("the graph has a custom op");
    }
    ggml_tensor * copy = &tensors.emplace_back(*original);
    clones[original]   = copy;
    copy->view_src     = clone(original->view_src, clones);
    for (ggml_tensor *& source : copy->src) {
        source = clone(source, clones);
    }
    return copy;
}

// Back ends fuse ops by how often their results are used, and fused ops may round differently.
void recorded_graph::make_graph(const std::vector<ggml_tensor *> & nodes,
                                const ggml_cgraph &                original,
                                const clone_map &                  clones) {
    context.reset(ggml_init({ ggml_graph_overhead_custom(clones.size(), false), nullptr, true }));
    graph        = ggml_new_graph_custom(context.get(), clones.size(), false);
    graph->order = original.order;
    for (ggml_tensor * node : nodes) {
        ggml_graph_add_node(graph, node);
    }
    for (const auto & [tensor, copy] : clones) {
        if (!ggml_hash_contains(&original.visited_hash_set, tensor)) {
            continue;
        }
        const size_t place       = ggml_hash_insert(&graph->visited_hash_set, copy);
        graph->use_counts[place] = original.use_counts[ggml_hash_find(&original.visited_hash_set, tensor)];
    }
}

ggml_cgraph recorded_graph::view(node_range nodes) const {
    ggml_cgraph part = *graph;
    part.size        = 0;
    part.nodes       = graph->nodes + nodes.first;
    part.n_nodes     = nodes.end - nodes.first;
    part.leafs       = nullptr;
    part.uid         = 0;
    return part;
}

size_t recorded_graph::size() const {
    return tensors.size() * sizeof(ggml_tensor) + ggml_get_mem_size(context.get());
}

}  // namespace expert_cache
