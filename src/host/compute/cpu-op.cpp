// Each output value comes from the same routine as in ggml's own op, or from a kernel checked against it. Only the
// order in which values are made differs: experts that are resident go first, while the others are read.

#include "compute/cpu-op.h"

#include "compute/activation.h"
#include "compute/expert-stream.h"
#include "compute/products.h"
#include "ggml/src/ggml-cpu/tiled/tiled.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <vector>

namespace expert_cache {
namespace {

constexpr int max_outputs = 2;  // gate and up

enum class input_is { computed, pending };

// One use of an expert, in the layout that ggml's tiled kernels take.
struct expert_use {
    int32_t rank;
    int32_t token;
};

// Written by the first thread, and read by all after a barrier.
struct shared_state {
    expert_stream *         experts = nullptr;
    wave                    current;
    bool                    has_given_up = false;
    std::vector<expert_use> uses;       // sorted by expert
    std::vector<int32_t>    first_use;  // by expert, then the end

    // For each use: its converted input, and where each output goes.
    std::vector<const void *> inputs;
    std::vector<float *>      columns[max_outputs];

    alignas(cache_line) std::atomic<int64_t> next_chunk{ 0 };
};

float * column_of(const ggml_tensor * output, expert_use use) {
    char * address = static_cast<char *>(output->data) + use.rank * output->nb[1] + use.token * output->nb[2];
    return reinterpret_cast<float *>(address);
}

void write_zeros(const matrix_product & product, range rows) {
    for (int64_t token = 0; token < product.tokens; ++token) {
        std::fill_n(product.columns[token] + rows.first, rows.size(), 0.0f);
    }
}

// One thread's view of one MUL_MAT_ID, or of two that have the same input and routes.
class cached_op {
  public:
    cached_op(const ggml_compute_params & thread, const tensor_source & from, ggml_tensor * const * ops, int count) :
        params(thread),
        source(from),
        outputs(ops),
        n_outputs(count),
        input(ops[0]->src[1]),
        ids(ops[0]->src[2]),
        dot_type(dot_type_of(ops[0])),
        input_row_bytes(ggml_row_size(dot_type, input->ne[0])) {
        GGML_ASSERT(input->nb[0] == ggml_type_size(input->type) && input->ne[3] == 1);
        size_t tiled_bytes = 0;
        for (int i = 0; i < n_outputs; ++i) {
            GGML_ASSERT(outputs[i]->nb[0] == sizeof(float));
            tensors[i]  = source.locate(outputs[i]->src[0]);
            tiled_bytes = std::max(tiled_bytes, ggml_tiled_wdata_size(params.nth, outputs[i]));
        }
        // The work buffer holds the converted input, where ggml's tiled kernels expect it, then a pointer to the shared
        // state, then those kernels' scratch. It was sized for ggml's own op, which needs more.
        char * const work            = static_cast<char *>(params.wdata);
        const size_t converted_bytes = input->type == dot_type ? 0 : input_row_bytes * input->ne[1] * input->ne[2];

        state_pointer = reinterpret_cast<shared_state **>(GGML_PAD(uintptr_t(work + converted_bytes), sizeof(void *)));
        tiled_scratch = reinterpret_cast<char *>(GGML_PAD(uintptr_t(state_pointer + 1), cache_line));
        GGML_ASSERT(tiled_scratch + tiled_bytes <= work + params.wsize);
    }

    // With `input_is::pending`, the input is a SwiGLU that has yet to be computed.
    void compute(input_is readiness) {
        const bool is_first_thread = params.ith == 0;
        if (is_first_thread) {
            // Thread-local: an op has no memory that lasts, and decode must not allocate these vectors each time.
            thread_local shared_state first_threads_state;
            *state_pointer = &first_threads_state;
            begin(first_threads_state);
        }
        if (readiness == input_is::pending) {
            activate_and_convert(params, input, dot_type);
        } else if (input->type != dot_type) {
            convert_input(params, input, dot_type, arithmetic_with(tensors[0].kernels));
        }
        ggml_barrier(params.threadpool);

        shared_state & state = **state_pointer;
        if (is_first_thread) {
            // Until now, the outputs' memory may have held the activation's operands.
            clear_what_has_no_expert(state);
            if (state.current.count > 0) {
                state.experts->forecast(input);
            }
        }
        while (true) {
            // Read before the barrier, since the first thread then replaces the wave.
            const bool is_last_wave = state.current.remaining == 0;
            compute_wave(state);
            if (is_last_wave) {
                break;
            }
            ggml_barrier(params.threadpool);
            if (is_first_thread) {
                take_wave(state);
                clear_if_given_up(state);
            }
            ggml_barrier(params.threadpool);
        }
        if (is_first_thread) {
            state.experts->computed();
        }
    }

  private:
    void begin(shared_state & state) const {
        uint32_t parts = 0;
        for (int i = 0; i < n_outputs; ++i) {
            parts |= 1u << tensors[i].part;
        }
        state.experts      = &source.current_stream();
        state.has_given_up = false;

        const bool is_routed = state.experts->begin(tensors[0].layer, parts, ids, ids->data);
        if (!is_routed) {
            give_up(state);
            return;
        }
        const bool has_wave = take_wave(state);
        if (has_wave) {
            sort_uses(state);
            find_operands(state);
        }
    }

    bool take_wave(shared_state & state) const {
        // Each thread starts with the chunk of its own number.
        state.next_chunk.store(params.nth, std::memory_order_relaxed);
        const bool has_wave = state.experts->next_wave(state.current);
        if (!has_wave) {
            give_up(state);
        }
        return has_wave;
    }

    static void give_up(shared_state & state) {
        state.current      = {};
        state.has_given_up = true;
    }

    // The rest of the graph still runs. Zeros keep it from meeting NaN, which could reach the KV cache.
    void clear_if_given_up(const shared_state & state) const {
        if (!state.has_given_up) {
            return;
        }
        for (int i = 0; i < n_outputs; ++i) {
            std::memset(outputs[i]->data, 0, ggml_nbytes(outputs[i]));
        }
    }

    // A counting sort by expert. The library has checked the ids. One of -1 has no expert.
    void sort_uses(shared_state & state) const {
        std::vector<int32_t> & first = state.first_use;
        first.assign(outputs[0]->src[0]->ne[2] + 1, 0);
        for (int32_t token = 0; token < ids->ne[1]; ++token) {
            for (int32_t rank = 0; rank < ids->ne[0]; ++rank) {
                const int32_t expert = routed_expert(ids, ids->data, rank, token);
                if (expert >= 0) {
                    ++first[expert];
                }
            }
        }
        // Each entry starts at the end of its expert's uses, and filling them in backwards moves it to their start.
        std::partial_sum(first.begin(), first.end(), first.begin());
        state.uses.resize(first.back());
        for (int32_t token = ids->ne[1] - 1; token >= 0; --token) {
            for (int32_t rank = ids->ne[0] - 1; rank >= 0; --rank) {
                const expert_use use    = { rank, token };
                const int32_t    expert = routed_expert(ids, ids->data, rank, token);
                if (expert < 0) {
                    continue;
                }
                --first[expert];
                state.uses[first[expert]] = use;
            }
        }
    }

    void clear_what_has_no_expert(const shared_state & state) const {
        clear_if_given_up(state);
        if (state.has_given_up || int64_t(state.uses.size()) == ggml_nelements(ids)) {
            return;
        }
        for (int32_t token = 0; token < ids->ne[1]; ++token) {
            for (int32_t rank = 0; rank < ids->ne[0]; ++rank) {
                if (routed_expert(ids, ids->data, rank, token) < 0) {
                    clear_columns({ rank, token });
                }
            }
        }
    }

    void clear_columns(expert_use use) const {
        for (int i = 0; i < n_outputs; ++i) {
            std::fill_n(column_of(outputs[i], use), outputs[i]->ne[0], 0.0f);
        }
    }

    void find_operands(shared_state & state) const {
        const size_t count = state.uses.size();
        state.inputs.resize(count);
        for (size_t use = 0; use < count; ++use) {
            state.inputs[use] = input_row(state.uses[use]);
        }
        for (int i = 0; i < n_outputs; ++i) {
            state.columns[i].resize(count);
            for (size_t use = 0; use < count; ++use) {
                state.columns[i][use] = column_of(outputs[i], state.uses[use]);
            }
        }
    }

    const char * unconverted_row(int64_t rank, int64_t token) const {
        return static_cast<const char *>(input->data) + rank * input->nb[1] + token * input->nb[2];
    }

    char * converted_row(int64_t rank, int64_t token) const {
        return static_cast<char *>(params.wdata) + (rank + token * input->ne[1]) * input_row_bytes;
    }

    const void * input_row(expert_use use) const {
        // Gate and up have one row for all of a token's ranks. Down has one for each.
        const int64_t rank = use.rank % input->ne[1];
        return input->type == dot_type ? unconverted_row(rank, use.token) : converted_row(rank, use.token);
    }

    // Threads walk the same list of chunks, and each computes those that it has claimed. Meanwhile it waits only
    // for their experts, so that few reads wake every thread.
    void compute_wave(shared_state & state) const {
        const int64_t chunk_rows    = rows_per_chunk(params, state.current.count * n_outputs * outputs[0]->ne[0]);
        int64_t       claimed_chunk = params.ith;
        int64_t       chunks_before = 0;
        for (size_t index = 0; index < state.current.count; ++index) {
            const expert_arena_lease & lease = state.current.leases[index];
            const range                uses  = { state.first_use[lease.expert], state.first_use[lease.expert + 1] };
            for (int i = 0; i < n_outputs; ++i) {
                matrix_product product = {};
                product.shape          = outputs[i]->src[0];
                product.inputs         = &state.inputs[uses.first];
                product.columns        = &state.columns[i][uses.first];
                product.tokens         = uses.size();

                const auto wait_for_weights = [&] {
                    product.weights = static_cast<const char *>(state.experts->wait(lease, tensors[i].part));
                };
                const uint32_t kernel = tensors[i].kernels[state.experts->kernel_mode];
                if (kernel == baseline_kernel) {
                    wait_for_weights();
                    const bool is_done = try_tiled(outputs[i], product, &state.uses[uses.first]);
                    if (is_done) {
                        continue;
                    }
                }
                const int64_t rows   = outputs[i]->ne[0];
                const int64_t chunks = divide_up(rows, chunk_rows);
                while (claimed_chunk < chunks_before + chunks) {
                    const int64_t first_row = (claimed_chunk - chunks_before) * chunk_rows;
                    wait_for_weights();
                    multiply(product, { first_row, std::min(first_row + chunk_rows, rows) }, *state.experts, kernel);
                    claimed_chunk = state.next_chunk.fetch_add(1, std::memory_order_relaxed);
                }
                chunks_before += chunks;
            }
        }
        sleep_until_read(state);
    }

    // The barrier would spin, on a core that the readers need. Reads mostly end in order, so the last is awaited first.
    void sleep_until_read(const shared_state & state) const {
        for (size_t index = state.current.count; index > 0; --index) {
            for (int i = n_outputs; i > 0; --i) {
                state.experts->wait(state.current.leases[index - 1], tensors[i - 1].part);
            }
        }
    }

    // ggml decides whether to use its tiled kernels, as it would have without the cache. It is shown the expert's slot
    // as a tensor of one expert. Returns false if it declines.
    bool try_tiled(ggml_tensor * output, const matrix_product & product, const expert_use * uses) const {
        if (product.weights == nullptr || ggml_tiled_wdata_size(1, output) == 0) {
            return false;
        }
        ggml_tensor expert = *product.shape;
        ggml_tensor op     = *output;
        expert.data        = const_cast<char *>(product.weights);
        op.src[0]          = &expert;
        return ggml_compute_forward_mul_mat_id_tiled(&params, &op, 0, product.tokens, &uses->rank, tiled_scratch);
    }

    static void multiply(const matrix_product & product, range rows, expert_stream & experts, uint32_t kernel) {
        // That is so after a failure.
        if (product.weights == nullptr) {
            write_zeros(product, rows);
        } else if (kernel == baseline_kernel || kernel == row_by_row_kernel) {
            multiply_with_ggml(product, rows);
        } else {
            multiply_with_kernel(product, rows, kernel, [&](const auto & call) { experts.multiply(call); });
        }
    }

    const ggml_compute_params & params;
    const tensor_source &       source;
    ggml_tensor * const *       outputs;
    const int                   n_outputs;
    const ggml_tensor *         input;
    const ggml_tensor *         ids;
    const ggml_type             dot_type;
    const size_t                input_row_bytes;
    cached_tensor               tensors[max_outputs];
    shared_state **             state_pointer;
    char *                      tiled_scratch;
};

// Null unless the op is a product of cached experts, and is to be computed.
const tensor_source * source_of_op(const ggml_tensor * op) {
    const bool is_wanted = (op->flags & GGML_TENSOR_FLAG_COMPUTE) != 0;
    if (op->op != GGML_OP_MUL_MAT_ID || !is_wanted || ggml_is_empty(op)) {
        return nullptr;
    }
    return source_of(op->src[0]);
}

bool can_pair(const tensor_source & source, const ggml_tensor * first, const ggml_tensor * second) {
    if (source_of_op(second) != &source) {
        return false;
    }
    const bool is_same_input   = first->src[1] == second->src[1] && dot_type_of(first) == dot_type_of(second);
    const bool is_same_routing = first->src[2] == second->src[2];
    if (!is_same_input || !is_same_routing) {
        return false;
    }
    return source.locate(first->src[0]).layer == source.locate(second->src[0]).layer;
}

}  // namespace
}  // namespace expert_cache

bool expert_cache_mul_mat_id(const ggml_compute_params * params, ggml_tensor * op) {
    using namespace expert_cache;
    const tensor_source * source = source_of_op(op);
    if (source == nullptr) {
        return false;
    }
    cached_op(*params, *source, &op, 1).compute(input_is::computed);
    return true;
}

bool expert_cache_mul_mat_id_pair(const ggml_compute_params * params, const ggml_cgraph * graph, int node) {
    using namespace expert_cache;
    if (node + 1 >= graph->n_nodes) {
        return false;
    }
    ggml_tensor * const * ops    = graph->nodes + node;
    const tensor_source * source = source_of_op(ops[0]);
    if (source == nullptr || !can_pair(*source, ops[0], ops[1])) {
        return false;
    }
    cached_op(*params, *source, ops, max_outputs).compute(input_is::computed);
    return true;
}

bool expert_cache_activate_and_mul_mat_id(const ggml_compute_params * params, const ggml_cgraph * graph, int node) {
    using namespace expert_cache;
    if (node + 1 >= graph->n_nodes || !is_swiglu_of_floats(graph->nodes[node])) {
        return false;
    }
    ggml_tensor *         down   = graph->nodes[node + 1];
    const tensor_source * source = source_of_op(down);
    if (source == nullptr || down->src[1] != graph->nodes[node] || !ggml_is_quantized(dot_type_of(down))) {
        return false;
    }
    cached_op(*params, *source, &down, 1).compute(input_is::pending);
    return true;
}
