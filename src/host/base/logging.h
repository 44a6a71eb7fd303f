// The cache's lines in the host's log.
#pragma once

#include <cstdint>
#include <string>

namespace expert_cache {

void log_info(const std::string & text);
void log_info_once(const std::string & text);
void log_warning(const std::string & text);
void log_error(const std::string & text);

// The callback that the library is given.
void log_from_library(void * user, uint32_t level, const char * message);

// For a report that the user asked for, which is shown at any verbosity.
void print_report(const std::string & text);

}  // namespace expert_cache
