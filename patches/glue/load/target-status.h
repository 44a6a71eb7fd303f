// What the server asks about the target model's cache. It is a library of its own, which links only to libllama.
#pragma once

#include "llama.h"

#include <string>

namespace expert_cache {

// `kind` is an EXPERT_ARENA_REPORT_ value. "" while no arena is running.
LLAMA_API std::string target_report(uint32_t kind);

// Why a kernel mode cannot be switched to, or "".
LLAMA_API std::string kernel_objection(uint32_t mode);

}  // namespace expert_cache
