#include "compute/session.h"

#include "base/failure-record.h"
#include "base/library.h"

namespace expert_cache {

session::session(const expert_arena * shared_arena, std::vector<uint32_t> experts_by_layer) :
    arena(shared_arena),
    expert_counts(std::move(experts_by_layer)) {
    check(expert_arena_session_new(arena, &handle));
}

session::~session() {
    expert_arena_session_free(handle);
}

void session::note(expert_arena_status status) {
    if (status != EXPERT_ARENA_OK) {
        fail(expert_arena_last_error());
    }
}

void session::fail(const char * cause) {
    const bool had_failed = failed.exchange(true);
    if (!had_failed) {
        record_failure(cause);
    }
}

bool session::begin(uint32_t layer, uint32_t parts, const ggml_tensor * routing, const void * ids) {
    return begin_with_l1(nullptr, layer, parts, routing, ids);
}

// A part that is asked for twice belongs to a second pass through the layer, whose ids may differ.
bool session::continues_routes(const expert_arena_tier * tier,
                               uint32_t                  layer,
                               uint32_t                  parts,
                               const ggml_tensor *       routing) const {
    const bool is_same_batch = routing == routes.routing && layer == routes.layer;
    const bool are_new_parts = (parts & routes.parts_begun) == 0;
    const bool used_l1       = !slots_in_l1.empty();
    const bool uses_l1       = tier != nullptr;
    return is_same_batch && are_new_parts && used_l1 == uses_l1;
}

// The routing tensor is often a view with gaps, and the library takes none.
void session::pack_ids(const ggml_tensor * routing, const void * ids) {
    packed_ids.clear();
    for (int64_t token = 0; token < routing->ne[1]; ++token) {
        for (int64_t rank = 0; rank < routing->ne[0]; ++rank) {
            packed_ids.push_back(routed_expert(routing, ids, rank, token));
        }
    }
}

bool session::begin_with_l1(expert_arena_tier * tier,
                            uint32_t            layer,
                            uint32_t            parts,
                            const ggml_tensor * routing,
                            const void *        ids) {
    if (failed) {
        return false;
    }
    routes.parts_wanted = parts;
    if (continues_routes(tier, layer, parts, routing)) {
        routes.parts_begun |= parts;
        return true;
    }
    routes.routing     = routing;
    routes.layer       = layer;
    routes.parts_begun = parts;
    pack_ids(routing, ids);

    const int64_t top_k  = routing->ne[0];
    const int64_t tokens = routing->ne[1];
    if (tier == nullptr) {
        slots_in_l1.clear();
        note(expert_arena_route(handle, layer, packed_ids.data(), tokens, top_k));
    } else {
        tier_used = tier;
        slots_in_l1.assign(expert_counts[layer], -1);
        note(expert_arena_tier_lend(tier, handle, layer, packed_ids.data(), tokens, top_k, slots_in_l1.data()));
    }
    return !failed;
}

float * session::room_for_input(expert_arena_tier * tier, uint32_t layer, const ggml_tensor * input) {
    float * room = nullptr;
    note(expert_arena_tier_input(tier, handle, layer, input->ne[2], input->ne[0], &room));
    return room;
}

bool session::place_in_l1(expert_arena_tier *          tier,
                          uint32_t                     layer,
                          const std::vector<int32_t> & ids,
                          uint32_t                     top_k,
                          int32_t *                    slots) {
    tier_used      = tier;
    routes.routing = nullptr;
    if (failed) {
        return false;
    }
    note(expert_arena_tier_place(tier, handle, layer, ids.data(), ids.size() / top_k, top_k, slots));
    return !failed;
}

bool session::next_wave(wave & next) {
    if (failed) {
        return false;
    }
    note(expert_arena_wave(handle, routes.parts_wanted, &next.leases, &next.count, &next.remaining));
    return !failed;
}

const void * session::wait(const expert_arena_lease & lease, uint32_t part) {
    if (failed) {
        return nullptr;
    }
    const void * bytes = nullptr;
    note(expert_arena_wait(arena, &lease, part, &bytes));
    return failed ? nullptr : bytes;
}

void session::multiply(const expert_arena_product & product) {
    note(expert_arena_multiply(&product));
}

void session::forecast(const ggml_tensor * input) {
    // Only a layer's first op is sure to multiply by what its router saw.
    if (routes.parts_begun != routes.parts_wanted) {
        return;
    }
    // A prompt's last layer is computed only for the tokens that have outputs, so most of a prefetch would be wasted.
    const int64_t tokens             = input->ne[2];
    const bool    is_last_layer_next = routes.layer + 2 == expert_counts.size();
    if (tokens > longest_decode_batch && is_last_layer_next) {
        return;
    }
    const int64_t width = input->ne[0];
    if (input->type != GGML_TYPE_F32 || input->nb[2] < width * sizeof(float)) {
        return;
    }
    note(expert_arena_forecast(handle, static_cast<const float *>(input->data), tokens, width,
                               input->nb[2] / sizeof(float)));
}

void session::computed() {
    expert_arena_computed(handle);
}

bool session::begin_pass(size_t carry_bytes) {
    return expert_arena_begin_pass(handle, carry_bytes) == EXPERT_ARENA_OK;
}

void session::store_carry(size_t offset, const void * bytes, size_t count) {
    note(expert_arena_store_carry(handle, offset, bytes, count));
}

void session::load_carry(size_t offset, void * bytes, size_t count) {
    note(expert_arena_load_carry(handle, offset, bytes, count));
}

size_t session::hold_trace() {
    size_t lines = 0;
    if (!failed) {
        note(expert_arena_hold_trace(handle, &lines));
    }
    return lines;
}

bool session::end_step(batch_kind kind) {
    if (tier_used != nullptr) {
        note(expert_arena_tier_end_step(tier_used));
    }
    const bool succeeded = !failed;
    expert_arena_end_step(handle, succeeded && kind == batch_kind::generated);
    tier_used      = nullptr;
    routes.routing = nullptr;
    failed         = false;
    return succeeded;
}

}  // namespace expert_cache
