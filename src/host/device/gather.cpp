#include "device/gather.h"

#include <algorithm>
#include <numeric>

namespace expert_cache {
namespace {

// CUDA's quantised kernels read this far past an expert, and must find no NaN there.
constexpr char overread_zeros[512] = {};

// The op runs even in a dry run or after a failure. Stale bytes could read as NaN, and so reach the KV cache.
void zero_copy(const gather_request & request) {
    ggml_backend_synchronize(request.backend);
    ggml_backend_tensor_memset(request.copy, 0, 0, ggml_nbytes(request.copy));
}

ggml_tensor * view_of_expert(ggml_context * views, ggml_tensor * experts, int64_t index) {
    ggml_tensor * view =
        ggml_view_2d(views, experts, experts->ne[0], experts->ne[1], experts->nb[1], index * experts->nb[2]);
    ggml_backend_view_init(view);
    return view;
}

class gatherer {
  public:
    gatherer(session & active, const gather_request & wanted) :
        experts(active),
        scratch(active.scratch),
        contents(scratch.staged != nullptr ? *scratch.staged : scratch.contents),
        request(wanted),
        tensor(*locate(wanted.weights)),
        expert_count(wanted.weights->ne[2]),
        expert_bytes(wanted.weights->nb[2]) {}

    void run() {
        scratch.contents.reset(expert_count);

        ggml_tensor *       bank = request.tier != nullptr ? request.tier->bank_of(request.backend, tensor) : nullptr;
        expert_arena_tier * l1   = bank != nullptr ? request.tier->handle_for(experts) : nullptr;

        ggml_tensor ids = request.routing != nullptr ? download_routes() : route_to_every_expert();
        ids.data        = scratch.ids.data();
        leave_out_earlier_routes(ids);

        expert_engine_gatherer * uploader = experts.gatherer_for(request.backend, &request.copy, 1);
        if (experts.route(l1, request.weights, ids)) {
            copy_from_l1(bank);
            experts.gather_routed(uploader, contents.target(tensor.part, 0));
        }

        if (experts.has_failed() || !contents.has_any()) {
            zero_copy(request);
        } else {
            zero_overreads();
        }
    }

  private:
    // Both of these fill in the ids, and return the tensor that gives their shape. They leave the back end idle, unless
    // the copy is a staged one, which nothing that is queued can be reading.
    ggml_tensor download_routes() {
        if (scratch.staged != nullptr && scratch.downloaded == request.routing) {
            return *request.routing;
        }
        const size_t bytes = ggml_nbytes(request.routing);
        scratch.ids.resize(bytes / sizeof(int32_t));
        ggml_backend_tensor_get_async(request.backend, request.routing, scratch.ids.data(), 0, bytes);
        ggml_backend_synchronize(request.backend);
        scratch.downloaded = request.routing;
        return *request.routing;
    }

    ggml_tensor route_to_every_expert() {
        ggml_backend_synchronize(request.backend);
        scratch.downloaded = nullptr;
        scratch.ids.resize(expert_count);
        std::iota(scratch.ids.begin(), scratch.ids.end(), 0);
        ggml_tensor one_token_each = {};
        one_token_each.ne[0]       = 1;
        one_token_each.ne[1]       = expert_count;
        one_token_each.nb[0]       = sizeof(int32_t);
        one_token_each.nb[1]       = sizeof(int32_t);
        return one_token_each;
    }

    // So the library hears of each expert once in a pass, however it came to the device.
    void leave_out_earlier_routes(const ggml_tensor & ids) {
        const auto is_expert = [&](int32_t id) {
            return id >= 0 && size_t(id) < expert_count;
        };
        for (int32_t & id : scratch.ids) {
            if (is_expert(id) && contents.was_routed[id]) {
                id = -1;
            }
        }
        // The tensor is often a view, whose gaps hold experts that were not chosen.
        for (int64_t token = 0; token < ids.ne[1]; ++token) {
            for (int64_t rank = 0; rank < ids.ne[0]; ++rank) {
                const int32_t id = scratch.ids[(token * ids.nb[1] + rank * ids.nb[0]) / sizeof(int32_t)];
                if (is_expert(id)) {
                    contents.was_routed[id] = true;
                }
            }
        }
    }

    void copy_from_l1(ggml_tensor * bank) {
        const std::vector<int32_t> & slots = scratch.l1_slots;
        for (size_t expert = 0; expert < slots.size(); ++expert) {
            if (slots[expert] < 0 || contents.has_expert[expert]) {
                continue;
            }
            ggml_context * views = room_for_two_views();
            ggml_tensor *  from  = view_of_expert(views, bank, slots[expert]);
            ggml_tensor *  to    = view_of_expert(views, request.copy, expert);
            ggml_backend_tensor_copy_async(request.backend, request.backend, from, to);
            contents.has_expert[expert] = true;
        }
    }

    ggml_context * room_for_two_views() {
        if (!scratch.views) {
            scratch.views.reset(ggml_init({ 2 * ggml_tensor_overhead(), nullptr, true }));
        }
        ggml_reset(scratch.views.get());
        return scratch.views.get();
    }

    void zero_overreads() {
        const size_t bytes = std::min(expert_bytes, sizeof(overread_zeros));
        for (size_t expert = 1; expert < expert_count; ++expert) {
            const bool is_stale = !contents.has_expert[expert] && !contents.has_zeros[expert];
            if (is_stale && contents.was_routed[expert - 1]) {
                ggml_backend_tensor_set_async(request.backend, request.copy, overread_zeros, expert * expert_bytes,
                                              bytes);
                contents.has_zeros[expert] = true;
            }
        }
    }

    session &              experts;
    gather_scratch &       scratch;
    copy_contents &        contents;
    const gather_request & request;
    const cached_tensor    tensor;
    const size_t           expert_count;
    const size_t           expert_bytes;
};

}  // namespace

void gather_experts(session * experts, const gather_request & request) {
    if (request.routing != nullptr && ggml_is_empty(request.routing)) {
        return;
    }
    if (experts == nullptr) {
        zero_copy(request);
        return;
    }
    gatherer(*experts, request).run();
}

}  // namespace expert_cache
