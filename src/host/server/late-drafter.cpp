#include "server/late-drafter.h"

#include "base/library.h"
#include "prompt/hidden-states.h"
#include "speculative.h"

#include <utility>

namespace expert_cache {
namespace {

constexpr int32_t no_room_result = 1;
constexpr int32_t failed_result  = -3;

}  // namespace

void late_drafter::begin_batch(llama_context *      ctx,
                               common_speculative * head,
                               const common_batch & batch,
                               lone_batch &         lone) {
    target  = ctx;
    drafter = head;

    const bool may_wait = lone.task >= 0 && !batch.has_embd() && (lone.has_more_text || !waiting.empty());
    is_taken =
        may_wait && drafter != nullptr && hidden_width(*target) > 0 && options().is_enabled && options().one_pass;
    if (is_taken) {
        waiting.push_back({ batch.tokens, std::vector<float>(batch.size() * hidden_width(*target)), {} });
        lone.hidden_states = waiting.back().hidden_states.data();
    } else {
        has_failed = !catch_up();
    }
}

int32_t late_drafter::end_batch(int32_t result, bool is_deferred) {
    if (result == no_room_result && is_taken) {
        waiting.pop_back();
    } else if (result != 0) {
        forget();
    }
    if (std::exchange(has_failed, false) || (!is_deferred && !catch_up())) {
        return failed_result;
    }
    return result;
}

void late_drafter::repeat_in_turn(std::function<void()> work) {
    if (!waiting.empty()) {
        waiting.back().afterwards = std::move(work);
    }
}

bool late_drafter::catch_up() {
    for (waiting_batch & next : std::exchange(waiting, {})) {
        put_hidden_states(*target, next.hidden_states);
        common_batch batch(target);
        batch.tokens = std::move(next.tokens);
        if (!common_speculative_process(drafter, batch)) {
            return false;
        }
        if (next.afterwards) {
            next.afterwards();
        }
    }
    return true;
}

}  // namespace expert_cache
