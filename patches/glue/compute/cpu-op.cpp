// Each output value comes from the same routine as in ggml's own op, or from a kernel checked against it. Only the
// order in which values are made differs: experts that are resident go first, while the others are read.

#include "compute/cpu-op.h"

#include "compute/expert-stream.h"
#include "ggml-cpu.h"
#include "ggml/src/ggml-cpu/ggml-cpu-impl.h"
#include "ggml/src/ggml-cpu/tiled/tiled.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <vector>

namespace expert_cache {
namespace {

constexpr size_t  cache_line    = 64;
constexpr int64_t chunk_rows    = 128;  // claimed by a thread at a time
constexpr int64_t kernel_tokens = 512;  // passed to a kernel at a time
constexpr int64_t tile_rows     = 16;   // kept in cache across an expert's tokens
constexpr int     max_outputs   = 2;

// One use of an expert, in the layout that the host's tiled kernels take.
struct use {
    int32_t rank;
    int32_t token;
};

// Written by the first thread, and read by all after a barrier.
struct plan {
    stream *                  experts = nullptr;
    wave                      current;
    std::vector<int32_t>      first_use;  // by expert, then the end
    std::vector<use>          uses;
    // For each use: its converted input, and where each output goes.
    std::vector<const void *> inputs;
    std::vector<float *>      columns[max_outputs];

    alignas(cache_line) std::atomic<int64_t> next_chunk{ 0 };
};

int32_t expert_at(const ggml_tensor * ids, int64_t rank, int64_t token) {
    return *reinterpret_cast<const int32_t *>(static_cast<const char *>(ids->data) + token * ids->nb[1] +
                                              rank * ids->nb[0]);
}

float * column(const ggml_tensor * output, use at) {
    return reinterpret_cast<float *>(static_cast<char *>(output->data) + at.rank * output->nb[1] +
                                     at.token * output->nb[2]);
}

ggml_type dot_type_of(const ggml_tensor * op) {
    return ggml_get_type_traits_cpu(op->src[0]->type)->vec_dot_type;
}

class product {
  public:
    product(const ggml_compute_params & thread, const tensor_source & from, ggml_tensor * const * ops, int count) :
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
            places[i]   = source.locate(outputs[i]->src[0]);
            tiled_bytes = std::max(tiled_bytes, ggml_tiled_wdata_size(params.nth, outputs[i]));
        }
        // The work buffer was sized for ggml's own op, which needs more than this. Converted input comes first there too.
        char * const work      = static_cast<char *>(params.wdata);
        const size_t converted = input->type == dot_type ? 0 : input_row_bytes * input->ne[1] * input->ne[2];
        shared                 = reinterpret_cast<plan **>(GGML_PAD(uintptr_t(work + converted), sizeof(plan *)));
        tiled_scratch          = reinterpret_cast<char *>(GGML_PAD(uintptr_t(shared + 1), cache_line));
        GGML_ASSERT(tiled_scratch + tiled_bytes <= work + params.wsize);
    }

    void compute() {
        if (params.ith == 0) {
            thread_local plan first_threads_plan;
            *shared = &first_threads_plan;
            begin(first_threads_plan);
        }
        convert_input();
        ggml_barrier(params.threadpool);
        plan & work = **shared;
        if (params.ith == 0 && work.current.count > 0) {
            work.experts->forecast(input);
        }
        while (true) {
            const bool is_last = work.current.remaining == 0;
            compute_wave(work);
            if (is_last) {
                if (params.ith == 0) {
                    work.experts->computed();
                }
                return;
            }
            ggml_barrier(params.threadpool);
            if (params.ith == 0) {
                advance(work, true);
            }
            ggml_barrier(params.threadpool);
        }
    }

  private:
    void begin(plan & work) const {
        uint32_t parts = 0;
        for (int i = 0; i < n_outputs; ++i) {
            parts |= 1u << places[i].part;
        }
        work.experts = &source.current_stream();
        if (advance(work, work.experts->begin(places[0].layer, parts, ids, ids->data))) {
            group_uses(work);
        }
    }

    // Without experts the outputs are zeros, so that the rest of a doomed graph meets no NaN.
    bool advance(plan & work, bool can_go_on) const {
        work.next_chunk.store(params.nth, std::memory_order_relaxed);
        if (can_go_on && work.experts->next_wave(work.current)) {
            return true;
        }
        work.current = {};
        for (int i = 0; i < n_outputs; ++i) {
            std::memset(outputs[i]->data, 0, ggml_nbytes(outputs[i]));
        }
        return false;
    }

    // A counting sort by expert. The library has checked the ids.
    void group_uses(plan & work) const {
        std::vector<int32_t> & first = work.first_use;
        first.assign(outputs[0]->src[0]->ne[2] + 1, 0);
        work.uses.resize(ggml_nelements(ids));
        for (int32_t token = 0; token < ids->ne[1]; ++token) {
            for (int32_t rank = 0; rank < ids->ne[0]; ++rank) {
                if (const int32_t expert = expert_at(ids, rank, token); expert >= 0) {
                    ++first[expert];
                }
            }
        }
        std::partial_sum(first.begin(), first.end(), first.begin());
        for (int32_t token = ids->ne[1] - 1; token >= 0; --token) {
            for (int32_t rank = ids->ne[0] - 1; rank >= 0; --rank) {
                const use at = { rank, token };
                if (const int32_t expert = expert_at(ids, rank, token); expert >= 0) {
                    work.uses[--first[expert]] = at;
                    continue;
                }
                for (int i = 0; i < n_outputs; ++i) {
                    std::fill_n(column(outputs[i], at), outputs[i]->ne[0], 0.0f);
                }
            }
        }
        work.uses.resize(first.back());
        work.inputs.resize(work.uses.size());
        std::transform(work.uses.begin(), work.uses.end(), work.inputs.begin(), [&](use at) { return input_row(at); });
        for (int i = 0; i < n_outputs; ++i) {
            work.columns[i].resize(work.uses.size());
            std::transform(work.uses.begin(), work.uses.end(), work.columns[i].begin(),
                           [&](use at) { return column(outputs[i], at); });
        }
    }

    // Quantised blocks are independent, so threads can take whole rows. Other types are cut where ggml cuts them,
    // since their vector and scalar conversions need not agree.
    void convert_input() const {
        if (input->type == dot_type) {
            return;
        }
        GGML_ASSERT(input->type == GGML_TYPE_F32);
        const ggml_from_float_t convert = ggml_get_type_traits_cpu(dot_type)->from_float;
        const int64_t           rows    = input->ne[1] * input->ne[2];
        const int64_t           block   = ggml_blck_size(dot_type);
        const int64_t           blocks  = input->ne[0] / block;
        const bool              by_row  = block > 1 && rows >= params.nth;
        const auto              share   = [&](int64_t total, int thread) {
            return total * thread / params.nth;
        };
        const int64_t first_block = by_row ? 0 : share(blocks, params.ith);
        const int64_t end_block   = by_row ? blocks : share(blocks, params.ith + 1);
        for (int64_t row = by_row ? share(rows, params.ith) : 0; row < (by_row ? share(rows, params.ith + 1) : rows);
             ++row) {
            const char * from = static_cast<const char *>(input->data) + row % input->ne[1] * input->nb[1] +
                                row / input->ne[1] * input->nb[2];
            char *       to =
                static_cast<char *>(params.wdata) + row * input_row_bytes + first_block * ggml_type_size(dot_type);
            convert(reinterpret_cast<const float *>(from) + first_block * block, to, (end_block - first_block) * block);
        }
    }

    const void * input_row(use at) const {
        const int64_t rank = at.rank % input->ne[1];
        if (input->type == dot_type) {
            return static_cast<const char *>(input->data) + rank * input->nb[1] + at.token * input->nb[2];
        }
        return static_cast<const char *>(params.wdata) + (rank + at.token * input->ne[1]) * input_row_bytes;
    }

    uint32_t kernel_of(const plan & work, int i) const { return places[i].kernels[work.experts->kernel_mode]; }

    // Threads walk the same list of chunks, and each computes those that it has claimed.
    void compute_wave(plan & work) const {
        int64_t claimed = params.ith;
        int64_t passed  = 0;
        for (size_t index = 0; index < work.current.count; ++index) {
            const expert_arena_lease & lease = work.current.leases[index];
            const int64_t              from  = work.first_use[lease.expert];
            const int64_t              count = work.first_use[lease.expert + 1] - from;
            for (int i = 0; i < n_outputs; ++i) {
                const void * weights = work.experts->wait(lease, places[i].part);
                if (kernel_of(work, i) == 0 && offer_to_tiled(outputs[i], weights, &work.uses[from], count)) {
                    continue;
                }
                const int64_t rows   = outputs[i]->ne[0];
                const int64_t chunks = (rows + chunk_rows - 1) / chunk_rows;
                for (; claimed < passed + chunks; claimed = work.next_chunk.fetch_add(1, std::memory_order_relaxed)) {
                    const int64_t first = std::max<int64_t>(claimed - passed, 0) * chunk_rows;
                    multiply(work, i, weights, first, std::min(first + chunk_rows, rows), from, count);
                }
                passed += chunks;
            }
        }
    }

    // The host decides, as it would have. It sees the expert as the only one of a tensor that lies in the slot.
    bool offer_to_tiled(const ggml_tensor * output, const void * weights, const use * uses, int64_t count) const {
        if (weights == nullptr || ggml_tiled_wdata_size(1, const_cast<ggml_tensor *>(output)) == 0) {
            return false;
        }
        ggml_tensor expert = *output->src[0];
        ggml_tensor op     = *output;
        expert.data        = const_cast<void *>(weights);
        op.src[0]          = &expert;
        return ggml_compute_forward_mul_mat_id_tiled(&params, &op, 0, count, &uses->rank, tiled_scratch);
    }

    // Rows `first` to `end` of output `i`, for `count` uses starting at `from`.
    void multiply(const plan & work,
                  int          i,
                  const void * weights,
                  int64_t      first,
                  int64_t      end,
                  int64_t      from,
                  int64_t      count) const {
        const ggml_tensor *  shape   = outputs[i]->src[0];
        const void * const * inputs  = &work.inputs[from];
        float * const *      columns = &work.columns[i][from];
        if (weights == nullptr) {
            std::for_each(columns, columns + count, [&](float * sums) { std::fill(sums + first, sums + end, 0.0f); });
            return;
        }
        const auto row_at = [&](int64_t row) {
            return static_cast<const char *>(weights) + row * shape->nb[1];
        };
        if (const uint32_t kernel = kernel_of(work, i)) {
            for (int64_t done = 0, tokens; done < count; done += tokens) {
                // Never a short last call, which would round as a small batch does.
                tokens = count - done > kernel_tokens ? kernel_tokens / 2 : count - done;
                float * sums[kernel_tokens];
                std::transform(columns + done, columns + done + tokens, sums,
                               [&](float * start) { return start + first; });
                work.experts->multiply({ sizeof(expert_arena_product), kernel, uint32_t(shape->type), row_at(first),
                                         size_t(end - first), shape->nb[1], size_t(shape->ne[0]), inputs + done, sums,
                                         size_t(tokens) });
            }
            return;
        }
        const ggml_vec_dot_t dot = ggml_get_type_traits_cpu(shape->type)->vec_dot;
        for (int64_t tile = first; tile < end; tile += tile_rows) {
            for (int64_t token = 0; token < count; ++token) {
                for (int64_t row = tile; row < std::min(tile + tile_rows, end); ++row) {
                    dot(shape->ne[0], columns[token] + row, 0, row_at(row), 0, inputs[token], 0, 1);
                }
            }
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
    place                       places[max_outputs];
    plan **                     shared;
    char *                      tiled_scratch;
};

const tensor_source * cached_source(const ggml_tensor * op) {
    const bool runs = op->op == GGML_OP_MUL_MAT_ID && (op->flags & GGML_TENSOR_FLAG_COMPUTE) != 0 && !ggml_is_empty(op);
    return runs ? source_of(op->src[0]) : nullptr;
}

}  // namespace
}  // namespace expert_cache

bool expert_cache_mul_mat_id(const ggml_compute_params * params, ggml_tensor * op) {
    const auto * source = expert_cache::cached_source(op);
    if (source != nullptr) {
        expert_cache::product(*params, *source, &op, 1).compute();
    }
    return source != nullptr;
}

bool expert_cache_mul_mat_id_pair(const ggml_compute_params * params, const ggml_cgraph * graph, int node) {
    using namespace expert_cache;
    ggml_tensor * const * ops    = graph->nodes + node;
    const tensor_source * source = node + 1 < graph->n_nodes ? cached_source(ops[0]) : nullptr;
    if (source == nullptr || source != cached_source(ops[1]) || ops[0]->src[1] != ops[1]->src[1] ||
        ops[0]->src[2] != ops[1]->src[2] || dot_type_of(ops[0]) != dot_type_of(ops[1]) ||
        source->locate(ops[0]->src[0]).layer != source->locate(ops[1]->src[0]).layer) {
        return false;
    }
    product(*params, *source, ops, max_outputs).compute();
    return true;
}
