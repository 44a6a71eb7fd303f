// What a tool asks after a decode.
#pragma once

#include "llama.h"

#include <string>

namespace expert_cache {

// Why the last decode failed, ready to append to a message, or "" if the cache was not the cause.
LLAMA_API std::string last_failure();

// Whether that was for want of memory, so that the same request may work later.
LLAMA_API bool is_short_of_memory();

// Whether a device has gone, so that nothing computed since can be trusted. It is then the last failure.
LLAMA_API bool has_lost_device();

// Whether any decode has failed because of the cache.
LLAMA_API bool has_failed();

}  // namespace expert_cache
