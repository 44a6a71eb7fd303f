#include "base/failure-record.h"

#include "base/logging.h"

#include <mutex>

namespace expert_cache {
namespace {

struct failure_record {
    std::mutex  mutex;
    std::string last_cause;
    bool        has_failed = false;
};

// Global: llama_process() returns only a number, and tools ask for their exit status once the model is freed.
failure_record record;

}  // namespace

void record_failure(const std::string & cause) {
    log_error(cause);
    std::lock_guard<std::mutex> lock(record.mutex);
    record.last_cause = cause;
    record.has_failed = true;
}

void forget_last_failure() {
    std::lock_guard<std::mutex> lock(record.mutex);
    record.last_cause.clear();
}

std::string last_failure_cause() {
    std::lock_guard<std::mutex> lock(record.mutex);
    return record.last_cause;
}

bool has_ever_failed() {
    std::lock_guard<std::mutex> lock(record.mutex);
    return record.has_failed;
}

}  // namespace expert_cache
