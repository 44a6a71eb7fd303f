// Carries the cause of a failed decode from the thread that met it to the tool that reports it.
#pragma once

#include <string>

namespace expert_cache {

enum class failure_kind { fault, memory_shortage };

// Logs it too.
void record_failure(const std::string & cause, failure_kind kind = failure_kind::fault);

// For one that llama.cpp will log.
void keep_failure(const std::string & cause, failure_kind kind = failure_kind::fault);

// As a new graph begins.
void forget_last_failure();

// "" if there has been none since it was last forgotten.
std::string last_failure_cause();

failure_kind last_failure_kind();

bool has_ever_failed();

}  // namespace expert_cache
