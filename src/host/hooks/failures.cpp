#include "hooks/failures.h"

#include "base/failure-record.h"
#include "engine.h"

namespace expert_cache {
namespace {

// A device can go after its step has ended, since the step only queues the work. So tools look too.
void record_any_device_loss() {
    const char * loss = expert_engine_device_loss();
    if (loss == nullptr) {
        return;
    }
    const bool is_recorded = last_failure_cause().find(loss) != std::string::npos;
    if (!is_recorded) {
        record_failure(std::string("stage device, cause: ") + loss);
    }
}

}  // namespace

std::string last_failure() {
    const std::string cause = last_failure_cause();
    return cause.empty() ? "" : " Expert cache: " + cause;
}

bool is_short_of_memory() {
    return last_failure_kind() == failure_kind::memory_shortage;
}

bool has_lost_device() {
    if (expert_engine_device_loss() == nullptr) {
        return false;
    }
    record_any_device_loss();
    return true;
}

bool has_failed() {
    record_any_device_loss();
    return has_ever_failed();
}

}  // namespace expert_cache
