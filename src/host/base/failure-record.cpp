#include "base/failure-record.h"

#include "base/logging.h"

#include <mutex>

namespace expert_cache {
namespace {

struct failure_record {
    std::mutex   mutex;
    std::string  last_cause;
    failure_kind last_kind  = failure_kind::fault;
    bool         has_failed = false;
};

// Global: llama_process() returns only a number, and tools ask for their exit status once the model is freed.
failure_record record;

}  // namespace

void record_failure(const std::string & cause, failure_kind kind) {
    log_error(cause);
    keep_failure(cause, kind);
}

void keep_failure(const std::string & cause, failure_kind kind) {
    std::lock_guard<std::mutex> lock(record.mutex);
    record.last_cause = cause;
    record.last_kind  = kind;
    record.has_failed = true;
}

void forget_last_failure() {
    std::lock_guard<std::mutex> lock(record.mutex);
    record.last_cause.clear();
    record.last_kind = failure_kind::fault;
}

std::string last_failure_cause() {
    std::lock_guard<std::mutex> lock(record.mutex);
    return record.last_cause;
}

failure_kind last_failure_kind() {
    std::lock_guard<std::mutex> lock(record.mutex);
    return record.last_kind;
}

bool has_ever_failed() {
    std::lock_guard<std::mutex> lock(record.mutex);
    return record.has_failed;
}

}  // namespace expert_cache
