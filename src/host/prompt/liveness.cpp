#include "prompt/liveness.h"

#include "base/library.h"
#include "ggml/src/ggml-impl.h"

#include <algorithm>
#include <optional>
#include <string>

namespace expert_cache {
namespace {

enum class access { read, write };

struct segment_use {
    size_t segment;
    bool   is_written;
};

// A tensor in a compute buffer, with its views. The allocator keeps its place from its first use to its last.
struct tensor_life {
    ggml_tensor *            root;
    std::vector<segment_use> uses;
    size_t                   writes      = 0;
    ggml_tensor *            copied_from = nullptr;  // by the scheduler

    bool is_input() const { return root->op == GGML_OP_NONE && copied_from == nullptr; }
};

// A stretch of the carry, and the last segment that loads it.
struct carry_place {
    size_t offset;
    size_t bytes;
    size_t last_segment;
};

bool is_computed(const ggml_tensor * node) {
    return (node->flags & GGML_TENSOR_FLAG_COMPUTE) != 0 && !ggml_op_is_empty(node->op) && !ggml_is_empty(node);
}

class analysis {
  public:
    liveness run(const recorded_graph & graph, const std::vector<segment> & segments) {
        for (size_t index = 0; index < segments.size(); ++index) {
            for (const recorded_split & split : segments[index].splits) {
                note_split(graph, split, index);
            }
        }
        refuse_shared_state();
        found.transfers.resize(segments.size());
        for (const tensor_life & life : lives) {
            plan_transfers(life);
        }
        return std::move(found);
    }

  private:
    void note_split(const recorded_graph & graph, const recorded_split & split, size_t segment) {
        for (const scheduled_copy & copy : split.copies) {
            note(copy.from, segment, access::read);
            note(copy.to, segment, access::write);
            if (tensor_life * life = life_of(copy.to)) {
                life->copied_from = copy.from;
            }
        }
        for (int index = split.nodes.first; index < split.nodes.end; ++index) {
            ggml_tensor * node = graph.node(index);
            if (!is_computed(node)) {
                continue;
            }
            for (ggml_tensor * source : node->src) {
                note(source, segment, access::read);
            }
            note(node, segment, access::write);
        }
    }

    void note(ggml_tensor * tensor, size_t segment, access kind) {
        if (tensor == nullptr || ggml_is_empty(tensor)) {
            return;
        }
        ggml_tensor * root     = root_of(tensor);
        const bool    is_write = kind == access::write;
        if (!is_in_compute_buffer(root)) {
            const state_use use   = { segment, segment, is_write };
            state_use &     known = found.state.try_emplace(root, use).first->second;
            known                 = known.merged_with(use);
            return;
        }
        if (life_of(root) == nullptr) {
            life_index[root] = lives.size();
            lives.push_back({ root, {} });
        }
        tensor_life & life = *life_of(root);
        if (life.uses.empty() || life.uses.back().segment != segment) {
            life.uses.push_back({ segment, false });
        }
        if (is_write) {
            life.uses.back().is_written = true;
            ++life.writes;
        }
    }

    tensor_life * life_of(const ggml_tensor * root) {
        const auto known = life_index.find(root);
        return known == life_index.end() ? nullptr : &lives[known->second];
    }

    void refuse_shared_state() const {
        std::vector<std::string> shared;
        for (const auto & [tensor, use] : found.state) {
            if (use.depends_on_order()) {
                shared.emplace_back(tensor->name);
            }
        }
        if (!shared.empty()) {
            throw order_obstacle("layers share " + *std::min_element(shared.begin(), shared.end()));
        }
    }

    size_t input_number(ggml_tensor * input) {
        const size_t number = std::find(found.inputs.begin(), found.inputs.end(), input) - found.inputs.begin();
        if (number == found.inputs.size()) {
            found.inputs.push_back(input);
        }
        return number;
    }

    // An attention mask on a device is far smaller as the packed input that it was copied from.
    bool is_copy_of_input(const tensor_life & life) {
        const tensor_life * source = life_of(life.copied_from);
        return source != nullptr && source->is_input() && source->writes == 0 && life.writes == 1;
    }

    void plan_transfers(const tensor_life & life) {
        if (is_copy_of_input(life)) {
            for (size_t use = 1; use < life.uses.size(); ++use) {
                found.transfers[life.uses[use].segment].inputs.push_back({ life.root, input_number(life.copied_from) });
            }
            return;
        }
        const bool is_expert_copy = life.copied_from != nullptr && locate(life.copied_from);
        if (is_expert_copy && life.uses.size() > 1) {
            throw order_obstacle("a layer's experts stay on a device while other layers run");
        }
        const size_t          last_segment = life.uses.back().segment;
        std::optional<size_t> offset;
        for (const segment_use & use : life.uses) {
            segment_transfers & transfers = found.transfers[use.segment];
            if (offset) {
                transfers.loads.push_back({ life.root, *offset });
            } else if (life.is_input()) {
                transfers.inputs.push_back({ life.root, input_number(life.root) });
            }
            if (!use.is_written || use.segment == last_segment) {
                continue;
            }
            if (!offset) {
                offset = place_in_carry(ggml_nbytes(life.root), life.uses.front().segment, last_segment);
            }
            transfers.stores.push_back({ life.root, *offset });
        }
    }

    // First fit. Lives come in the order of their first use, and a segment loads before it stores.
    size_t place_in_carry(size_t bytes, size_t first_segment, size_t last_segment) {
        const auto is_over = [&](const carry_place & place) {
            return place.last_segment <= first_segment;
        };
        places.erase(std::remove_if(places.begin(), places.end(), is_over), places.end());

        size_t offset = 0;
        auto   next   = places.begin();
        while (next != places.end() && next->offset < offset + bytes) {
            offset = next->offset + next->bytes;
            ++next;
        }
        places.insert(next, { offset, bytes, last_segment });
        found.carry_bytes = std::max(found.carry_bytes, offset + bytes);
        return offset;
    }

    liveness                                        found;
    std::vector<tensor_life>                        lives;
    std::unordered_map<const ggml_tensor *, size_t> life_index;
    std::vector<carry_place>                        places;  // by offset
};

}  // namespace

state_use state_use::merged_with(const state_use & other) const {
    return { std::min(first_segment, other.first_segment), std::max(last_segment, other.last_segment),
             is_written || other.is_written };
}

ggml_tensor * root_of(ggml_tensor * tensor) {
    return tensor->view_src != nullptr ? tensor->view_src : tensor;
}

liveness find_liveness(const recorded_graph & graph, const std::vector<segment> & segments) {
    return analysis().run(graph, segments);
}

}  // namespace expert_cache
