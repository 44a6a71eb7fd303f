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
        is_copied(scratch.staged != nullptr ? *scratch.staged : scratch.is_copied),
        request(wanted),
        tensor(*locate(wanted.weights)),
        expert_count(wanted.weights->ne[2]),
        expert_bytes(wanted.weights->nb[2]) {}

    void run() {
        scratch.is_copied.assign(expert_count, false);

        ggml_tensor *       bank = request.tier != nullptr ? request.tier->bank_of(request.backend, tensor) : nullptr;
        expert_arena_tier * l1   = bank != nullptr ? request.tier->handle_for(experts) : nullptr;

        ggml_tensor ids = request.routing != nullptr ? download_routes() : route_to_every_expert();
        ids.data        = scratch.ids.data();
        leave_out_staged_experts();

        const bool is_routed = experts.route(l1, request.weights, ids);
        if (is_routed) {
            copy_from_l1(bank);
            upload_from_ram();
        }

        const bool has_copied = std::find(is_copied.begin(), is_copied.end(), true) != is_copied.end();
        if (experts.has_failed() || !has_copied) {
            zero_copy(request);
        } else {
            zero_overreads();
        }
    }

  private:
    // Both of these fill in the ids, and return the tensor that gives their shape.
    ggml_tensor download_routes() {
        const size_t bytes = ggml_nbytes(request.routing);
        scratch.ids.resize(bytes / sizeof(int32_t));
        ggml_backend_tensor_get_async(request.backend, request.routing, scratch.ids.data(), 0, bytes);
        ggml_backend_synchronize(request.backend);
        return *request.routing;
    }

    ggml_tensor route_to_every_expert() {
        scratch.ids.resize(expert_count);
        std::iota(scratch.ids.begin(), scratch.ids.end(), 0);
        ggml_tensor one_token_each = {};
        one_token_each.ne[0]       = 1;
        one_token_each.ne[1]       = expert_count;
        one_token_each.nb[0]       = sizeof(int32_t);
        one_token_each.nb[1]       = sizeof(int32_t);
        return one_token_each;
    }

    void leave_out_staged_experts() {
        for (int32_t & id : scratch.ids) {
            if (id >= 0 && size_t(id) < expert_count && is_copied[id]) {
                id = -1;
            }
        }
    }

    void copy_from_l1(ggml_tensor * bank) {
        const std::vector<int32_t> & slots = scratch.l1_slots;
        for (size_t expert = 0; expert < slots.size(); ++expert) {
            if (slots[expert] < 0) {
                continue;
            }
            ggml_context * views = room_for_two_views();
            ggml_tensor *  from  = view_of_expert(views, bank, slots[expert]);
            ggml_tensor *  to    = view_of_expert(views, request.copy, expert);
            ggml_backend_tensor_copy_async(request.backend, request.backend, from, to);
            is_copied[expert] = true;
        }
    }

    ggml_context * room_for_two_views() {
        if (!scratch.views) {
            scratch.views.reset(ggml_init({ 2 * ggml_tensor_overhead(), nullptr, true }));
        }
        ggml_reset(scratch.views.get());
        return scratch.views.get();
    }

    void upload_from_ram() {
        wave current;
        do {
            const bool has_wave = experts.next_wave(tensor.part, current);
            if (!has_wave) {
                return;
            }
            for (size_t i = 0; i < current.count; ++i) {
                upload(current.leases[i]);
            }
            // The next wave may overwrite these slots.
            ggml_backend_synchronize(request.backend);
        } while (current.remaining > 0);
    }

    void upload(const expert_arena_lease & lease) {
        const void * bytes = experts.wait(lease, tensor.part);
        if (bytes == nullptr) {
            return;
        }
        ggml_backend_tensor_set_async(request.backend, request.copy, bytes, lease.expert * expert_bytes, expert_bytes);
        is_copied[lease.expert] = true;
    }

    void zero_overreads() const {
        const size_t bytes = std::min(expert_bytes, sizeof(overread_zeros));
        for (size_t expert = 1; expert < expert_count; ++expert) {
            if (is_copied[expert - 1] && !is_copied[expert]) {
                ggml_backend_tensor_set_async(request.backend, request.copy, overread_zeros, expert * expert_bytes,
                                              bytes);
            }
        }
    }

    session &              experts;
    gather_scratch &       scratch;
    std::vector<bool> &    is_copied;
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
