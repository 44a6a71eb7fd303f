#include "compute/fast-promise.h"

#include "base/logging.h"
#include "base/settings.h"

#include <mutex>

namespace expert_cache {
namespace {

// Global: graphs are built, and contexts made, by calls that cannot carry a reason back.
std::mutex  reason_mutex;
std::string first_reason;

std::string describe(const std::string & reason) {
    return "with fast, output may depend on threads and batches, as " + reason;
}

}  // namespace

std::string refusal_of_varying(const std::string & reason) {
    if (!options().is_fast() || options().allow_varying) {
        return "";
    }
    return describe(reason) + ". Change that, or add --expert-cache-allow-varying to go on";
}

void note_that_fast_may_vary(const std::string & reason) {
    std::lock_guard<std::mutex> lock(reason_mutex);
    if (!options().is_fast() || !first_reason.empty()) {
        return;
    }
    first_reason = reason;
    if (options().allow_varying) {
        log_warning(describe(reason));
    }
}

std::string lasting_refusal_of_varying() {
    std::lock_guard<std::mutex> lock(reason_mutex);
    return first_reason.empty() ? "" : refusal_of_varying(first_reason);
}

}  // namespace expert_cache
