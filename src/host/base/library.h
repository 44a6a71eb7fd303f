// Calls to libexpert_arena that need no model, with exceptions for its errors.
#pragma once

#include "expert_arena.h"
#include "llama.h"

#include <stdexcept>
#include <string>

namespace expert_cache {

constexpr const char * override_advice = "if the system reports too little, state it with --expert-cache-available-mib";

// Memory cannot be had now, and may be later.
struct memory_shortage : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// Throws std::runtime_error with the library's message.
void check(expert_arena_status status);

// Has elastic arenas, this process's and others', give way before memory is filled faster than they could. If they do
// not, the caller must try all the same.
void make_room(uint64_t bytes);

// The library's build and both ABI versions. Throws if the library is too old for this host.
LLAMA_API std::string version();

// The live page, and its Content-Security-Policy.
LLAMA_API const char * view_page();
LLAMA_API const char * view_security_policy();

// Throws std::invalid_argument, listing the names.
LLAMA_API uint32_t policy_from_name(const std::string & name);

}  // namespace expert_cache
