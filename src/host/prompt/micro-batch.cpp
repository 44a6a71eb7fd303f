#include "prompt/micro-batch.h"

#include "ggml/src/ggml-impl.h"
#include "link/remote.h"
#include "prompt/hidden-states.h"
#include "src/llama-context.h"

#include <algorithm>

namespace expert_cache {
namespace {

// Calls `use` with the tensor's bytes, in RAM.
template <typename reader> void read_tensor(const ggml_tensor * tensor, reader use) {
    if (ggml_backend_buffer_is_host(tensor->buffer)) {
        use(tensor->data);
        return;
    }
    std::vector<char> bytes(ggml_nbytes(tensor));
    ggml_backend_tensor_get(tensor, bytes.data(), 0, bytes.size());
    use(bytes.data());
}

// Calls `fill` with RAM whose bytes become the tensor's.
template <typename writer> void write_tensor(ggml_tensor * tensor, writer fill) {
    if (ggml_backend_buffer_is_host(tensor->buffer)) {
        fill(tensor->data);
        return;
    }
    std::vector<char> bytes(ggml_nbytes(tensor));
    fill(bytes.data());
    ggml_backend_tensor_set(tensor, bytes.data(), 0, bytes.size());
}

void restore(const packed_bytes & input, ggml_tensor * tensor) {
    if (!input.unpack_on_worker(tensor)) {
        write_tensor(tensor, [&](void * bytes) { input.unpack(bytes); });
    }
}

void load_from_carry(ggml_tensor * tensor, size_t offset, session & experts, const staging & staged) {
    const size_t count = ggml_nbytes(tensor);
    if (const auto kept = staged.place_in_carry(tensor, offset)) {
        ggml_backend_tensor_copy(&*kept, tensor);
    } else if (!expert_engine_load_on_worker(address_of(tensor), tensor, count, offset)) {
        write_tensor(tensor, [&](void * bytes) {
            expert_engine_load_carry(experts.stream, offset, static_cast<uint8_t *>(bytes), count);
        });
    }
}

void store_in_carry(const ggml_tensor * tensor, size_t offset, session & experts, const staging & staged) {
    const size_t count = ggml_nbytes(tensor);
    if (auto kept = staged.place_in_carry(tensor, offset)) {
        ggml_backend_tensor_copy(tensor, &*kept);
    } else if (!expert_engine_store_on_worker(address_of(tensor), tensor, count, offset)) {
        read_tensor(tensor, [&](const void * bytes) {
            expert_engine_store_carry(experts.stream, offset, static_cast<const uint8_t *>(bytes), count);
        });
    }
}

}  // namespace

micro_batch::micro_batch(llama_context & owner, uint32_t token_count) :
    tokens(token_count),
    context(owner),
    graph(owner.get_sched()),
    segments(cut_into_segments(graph)),
    lives(find_liveness(graph, segments)),
    hidden_bytes(token_count * hidden_width(owner) * sizeof(float)) {}

void micro_batch::keep_inputs() {
    for (const ggml_tensor * input : lives.inputs) {
        read_tensor(input, [&](const void * bytes) { inputs.emplace_back(bytes, ggml_nbytes(input)); });
    }
}

// llama.cpp's own graph is gone by then, so the copy must not point into it.
void micro_batch::keep_hidden_states(const ggml_tensor * states, float * destination) {
    hidden_states          = *states;
    hidden_states.buffer   = states->view_src != nullptr ? states->view_src->buffer : states->buffer;
    hidden_states.view_src = nullptr;
    hidden_place           = destination;
}

bool micro_batch::has_same_cuts(const micro_batch & other) const {
    const auto is_same_layer = [](const segment & one, const segment & another) {
        return one.layer == another.layer;
    };
    return std::equal(segments.begin(), segments.end(), other.segments.begin(), other.segments.end(), is_same_layer);
}

size_t micro_batch::record_bytes() const {
    size_t bytes = graph.size() + hidden_bytes;
    for (const packed_bytes & input : inputs) {
        bytes += input.size();
    }
    return bytes;
}

std::vector<expert_upload> micro_batch::uploads() const {
    std::vector<expert_upload> found;
    for (size_t index = 0; index < segments.size(); ++index) {
        for (const recorded_split & split : segments[index].splits) {
            for (const scheduled_copy & copy : split.copies) {
                if (locate(copy.from)) {
                    found.push_back({ split.backend, index, copy.from, copy.to });
                }
            }
        }
    }
    return found;
}

void micro_batch::restore_all_inputs() {
    for (size_t index = 0; index < inputs.size(); ++index) {
        restore(inputs[index], lives.inputs[index]);
    }
}

void micro_batch::resume(size_t segment, session & experts, const staging & staged, size_t carry_start) {
    for (const restored_input & restored : lives.transfers[segment].inputs) {
        restore(inputs[restored.input], restored.tensor);
    }
    for (const carried_tensor & carried : lives.transfers[segment].loads) {
        load_from_carry(carried.tensor, carry_start + carried.offset, experts, staged);
    }
}

void micro_batch::suspend(size_t segment, session & experts, const staging & staged, size_t carry_start) {
    for (const carried_tensor & carried : lives.transfers[segment].stores) {
        store_in_carry(carried.tensor, carry_start + carried.offset, experts, staged);
    }
}

ggml_status micro_batch::compute(size_t segment, session & experts, staging & staged, uint32_t turns_left) {
    // With no graph, this only gives the back ends the threads that stock would.
    context.graph_compute(nullptr, tokens > 1);
    experts.scratch.downloaded = nullptr;

    const auto is_staged = [&](const scheduled_copy & copy) {
        return staged.contents_of(copy.to) != nullptr;
    };
    const std::vector<recorded_split> & splits = segments[segment].splits;
    for (auto split = splits.begin(); split != splits.end(); ++split) {
        const ggml_status status = launch(*split, experts, staged);

        // A split that copies only into staged memory can be queued behind this one.
        const auto next       = std::next(split);
        const bool can_run_on = next != splits.end() && next->backend == split->backend &&
                                std::all_of(next->copies.begin(), next->copies.end(), is_staged);
        if (can_run_on && status == GGML_STATUS_SUCCESS) {
            continue;
        }
        staged.upload_ahead(experts, split->backend, segment + 1, turns_left);
        ggml_backend_synchronize(split->backend);
        if (status != GGML_STATUS_SUCCESS) {
            return status;
        }
    }
    if (hidden_place != nullptr && segment + 1 == segments.size()) {
        ggml_backend_tensor_get(&hidden_states, hidden_place, 0, hidden_bytes);
    }
    return GGML_STATUS_SUCCESS;
}

ggml_status micro_batch::launch(const recorded_split & split, session & experts, const staging & staged) {
    ggml_cgraph nodes = graph.view(split.nodes);
    for (const scheduled_copy & copy : split.copies) {
        experts.scratch.staged = staged.contents_of(copy.to);
        const bool is_copied   = copy.is_host_weight && offer_copy(context.get_sched(), split.backend, copy, &nodes);
        experts.scratch.staged = nullptr;
        if (!is_copied) {
            ggml_backend_tensor_copy(copy.from, copy.to);
        }
    }
    return nodes.n_nodes == 0 ? GGML_STATUS_SUCCESS : ggml_backend_graph_compute_async(split.backend, &nodes);
}

}  // namespace expert_cache
