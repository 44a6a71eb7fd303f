#include "compute/session.h"

#include <utility>

namespace expert_cache {

session::session(const expert_arena * shared_arena) : arena(shared_arena) {
    check(expert_engine_stream_new(arena, &stream, &handle));
}

session::~session() {
    expert_engine_stream_free(stream);
    expert_arena_session_free(handle);
}

bool session::note(expert_arena_status status) {
    if (status != EXPERT_ARENA_OK) {
        fail(expert_arena_last_error());
    }
    return status == EXPERT_ARENA_OK;
}

bool session::route(expert_arena_tier * tier, const ggml_tensor * weights, const ggml_tensor & ids) {
    if (tier != nullptr) {
        tier_used = tier;
    }
    scratch.l1_slots.resize(tier != nullptr ? weights->ne[2] : 0);
    return expert_engine_stream_route(stream, tier, weights, &ids, is_decode, scratch.l1_slots.data());
}

expert_engine_gatherer * session::gatherer_for(ggml_backend_t backend, ggml_tensor * const * copies, size_t count) {
    if (has_failed()) {
        return nullptr;
    }
    try {
        gather_link & link = gather_links.try_emplace(ggml_backend_get_device(backend), arena).first->second;
        return link.aim_at(backend, copies, count);
    } catch (const std::exception & error) {
        fail(error.what());
        return nullptr;
    }
}

void session::gather_routed(expert_engine_gatherer * gatherer, const expert_engine_target & target) {
    note(expert_engine_gather_routed(gatherer, handle, &target));
}

bool session::place_in_l1(expert_arena_tier *          tier,
                          uint32_t                     layer,
                          const std::vector<int32_t> & ids,
                          uint32_t                     top_k,
                          int32_t *                    slots) {
    tier_used = tier;
    if (has_failed()) {
        return false;
    }
    return note(expert_arena_tier_place(tier, handle, layer, ids.data(), ids.size() / top_k, top_k, slots));
}

float * session::room_for_input(expert_arena_tier * tier, uint32_t layer, const ggml_tensor * input) {
    float * room = nullptr;
    note(expert_arena_tier_input(tier, handle, layer, input->ne[2], input->ne[0], &room));
    return room;
}

void session::settle_devices() {
    for (auto & [device, link] : gather_links) {
        note(link.end_step());
    }
    if (tier_used != nullptr) {
        note(expert_arena_tier_end_step(std::exchange(tier_used, nullptr)));
    }
}

session *& active_session() {
    // Thread-local: the scheduler's callbacks are given only tensors, which all of a model's contexts share.
    thread_local session * active = nullptr;
    return active;
}

}  // namespace expert_cache
