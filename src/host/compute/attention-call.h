// FLASH_ATTN_EXT's operands, as the library takes them, inside a CPU variant.
#pragma once

#include "compute/products.h"
#include "compute/stand-in.h"
#include "ggml/src/ggml-impl.h"

#include <cmath>

namespace expert_cache {

constexpr int64_t line_floats = 16;

// One sequence's rows of a tensor that is indexed by value, token or cell, head and sequence.
inline expert_arena_rows rows_of(const ggml_tensor * tensor, int64_t sequence) {
    expert_arena_rows rows = {};
    rows.size              = sizeof(rows);
    rows.format            = tensor->type;
    rows.start             = static_cast<const char *>(tensor->data) + sequence * tensor->nb[3];
    rows.width             = tensor->ne[0];
    rows.stride            = tensor->nb[1];
    rows.head_stride       = tensor->nb[2];
    return rows;
}

// An op's work, cut into items of one sequence, some heads and some tokens.
class attention_items {
  public:
    attention_items(const ggml_tensor * op, int64_t tokens_per_item, int64_t heads_per_item) :
        query(op->src[0]),
        item_tokens(tokens_per_item),
        item_heads(heads_per_item),
        token_groups(divide_up(query->ne[1], item_tokens)),
        head_groups(divide_up(query->ne[2], item_heads)) {}

    int64_t count() const { return query->ne[3] * head_groups * token_groups; }

    int64_t sequence_of(int64_t item) const { return item / token_groups / head_groups; }

    range tokens_of(int64_t item) const {
        const int64_t first = item % token_groups * item_tokens;
        return { first, std::min(first + item_tokens, query->ne[1]) };
    }

    range heads_of(int64_t item) const {
        const int64_t first = item / token_groups % head_groups * item_heads;
        return { first, std::min(first + item_heads, query->ne[2]) };
    }

  private:
    const ggml_tensor * query;
    const int64_t       item_tokens;
    const int64_t       item_heads;
    const int64_t       token_groups;
    const int64_t       head_groups;
};

// One thread's calls to the library.
class attention_call {
  public:
    // The threads share the work buffer, from `taken_floats` on.
    attention_call(const ggml_compute_params & thread,
                   const stand_in &            found,
                   const ggml_tensor *         node,
                   size_t                      taken_floats) :
        kernels(found),
        op(node),
        query(node->src[0]),
        key(node->src[1]),
        value(node->src[2]),
        scratch_floats((thread.wsize / sizeof(float) - taken_floats) / thread.nth),
        scratch(static_cast<float *>(thread.wdata) + taken_floats + thread.ith * scratch_floats) {
        const ggml_tensor * sinks = op->src[4];

        call.size              = sizeof(call);
        call.lanes             = kernels.kernel();
        call.scale             = ggml_get_op_params_f32(op, 0);
        call.softcap           = ggml_get_op_params_f32(op, 2);
        call.queries           = &queries;
        call.keys              = &keys;
        call.values            = &values;
        call.mask              = &mask;
        call.outputs           = &outputs;
        call.heads_per_kv_head = query->ne[2] / key->ne[2];
        call.end_position      = op->src[5] != nullptr ? op->src[5]->ne[0] : key->ne[1];
        call.sinks             = sinks != nullptr ? static_cast<const float *>(sinks->data) : nullptr;
        call.exp               = expf;
        call.tanh              = tanhf;
    }

    // Tiles need no more than ggml's own. The header gives the other sum.
    bool has_room_by_position() const { return scratch_floats >= converted_floats() + line_floats + value->ne[0]; }

    void select(int64_t sequence, range tokens, range heads) {
        const ggml_tensor * cells = op->src[5];

        queries             = rows_of(query, sequence);
        keys                = rows_of(key, sequence / (query->ne[3] / key->ne[3]));
        values              = rows_of(value, sequence / (query->ne[3] / value->ne[3]));
        mask                = rows_of(op->src[3], sequence % op->src[3]->ne[3]);
        // The output has its heads before its tokens.
        outputs             = rows_of(op, sequence);
        outputs.stride      = op->nb[2];
        outputs.head_stride = op->nb[1];
        call.first_token    = tokens.first;
        call.end_token      = tokens.end;
        call.first_head     = heads.first;
        call.end_head       = heads.end;
        if (cells != nullptr) {
            call.cells =
                reinterpret_cast<const int32_t *>(static_cast<const char *>(cells->data) + sequence * cells->nb[1]);
        }
    }

    void run_by_tile() { run(EXPERT_ARENA_ATTEND_BY_TILE, 0); }

    void run_in_strands() { run(EXPERT_ARENA_ATTEND_IN_STRANDS, 0); }

    // The rest are for one token.
    void run_one_strand(int64_t strand, const expert_arena_rows & parts) {
        call.parts  = &parts;
        call.strand = strand;
        run(EXPERT_ARENA_ATTEND_TO_ONE_STRAND, 0);
    }

    void join_strands(const expert_arena_rows & parts) {
        call.parts = &parts;
        run(EXPERT_ARENA_ATTEND_JOIN_STRANDS, 0);
    }

    void run_by_position() {
        convert_queries();
        run(EXPERT_ARENA_ATTEND_BY_POSITION, converted_floats());
    }

    void run_in_parts(range positions, float * parts, int64_t floats_per_head) {
        outputs.start       = parts;
        outputs.head_stride = floats_per_head * sizeof(float);
        call.first_position = positions.first;
        call.end_position   = positions.end;
        if (positions.first > 0) {
            call.sinks = nullptr;
        }
        convert_queries();
        run(EXPERT_ARENA_ATTEND_BY_POSITION_IN_PARTS, converted_floats());
    }

  private:
    ggml_type dot_type() const { return ggml_get_type_traits_cpu(key->type)->vec_dot_type; }

    size_t converted_floats() const {
        if (dot_type() == GGML_TYPE_F32) {
            return 0;
        }
        return divide_up(ggml_row_size(dot_type(), key->ne[0]) * query->ne[2], sizeof(float));
    }

    void convert_queries() {
        if (dot_type() == GGML_TYPE_F32) {
            return;
        }
        const ggml_from_float_t convert   = ggml_get_type_traits_cpu(dot_type())->from_float;
        const size_t            row_bytes = ggml_row_size(dot_type(), key->ne[0]);
        const char *            token = static_cast<const char *>(queries.start) + call.first_token * queries.stride;
        for (size_t head = call.first_head; head < call.end_head; ++head) {
            const float * floats = reinterpret_cast<const float *>(token + head * queries.head_stride);
            convert(floats, reinterpret_cast<char *>(scratch) + head * row_bytes, key->ne[0]);
        }
        queries.start       = scratch;
        queries.stride      = 0;
        queries.head_stride = row_bytes;
    }

    void run(uint32_t order, size_t taken_floats) {
        call.order = order;

        const expert_arena_status status = kernels.attend(&call, scratch + taken_floats, scratch_floats - taken_floats);
        GGML_ASSERT(status == EXPERT_ARENA_OK);
    }

    const stand_in &       kernels;
    const ggml_tensor *    op;
    const ggml_tensor *    query;
    const ggml_tensor *    key;
    const ggml_tensor *    value;
    const size_t           scratch_floats;
    float * const          scratch;
    expert_arena_attention call = {};
    expert_arena_rows      queries;
    expert_arena_rows      keys;
    expert_arena_rows      values;
    expert_arena_rows      mask;
    expert_arena_rows      outputs;
};

}  // namespace expert_cache
