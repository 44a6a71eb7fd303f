// The cache's lines in the host's log.
#pragma once

#include "llama.h"

#include <cstdint>
#include <string>

namespace expert_cache {

LLAMA_API void send_info_to(void (*log)(const char * line));

void log_info(const std::string & text);
void log_info_once(const std::string & text);
void log_warning(const std::string & text);
void log_error(const std::string & text);

// The callback that the library is given.
void log_from_library(void * user, uint32_t level, const char * message);

}  // namespace expert_cache
