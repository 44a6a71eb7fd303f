#include "base/library.h"

#include "base/settings.h"
#include "src/llama-impl.h"

#include <stdexcept>

namespace expert_cache {

void check(expert_arena_status status) {
    if (status != EXPERT_ARENA_OK) {
        throw std::runtime_error(expert_arena_last_error());
    }
}

void make_room(uint64_t bytes) {
    // A user who states the memory available does not believe the figure that this would go by.
    if (bytes != 0 && options().available_bytes == 0) {
        expert_arena_make_room(bytes);
    }
}

std::string version() {
    check(expert_arena_check_abi(EXPERT_ARENA_ABI_VERSION));
    return format("%s, library ABI %u, host ABI %d", expert_arena_build_id(), expert_arena_abi_version(),
                  EXPERT_ARENA_ABI_VERSION);
}

const char * view_page() {
    return expert_arena_view_page();
}

const char * view_security_policy() {
    return expert_arena_view_security_policy();
}

uint32_t policy_from_name(const std::string & name) {
    uint32_t policy = 0;
    if (expert_arena_policy_from_name(name.c_str(), &policy) != EXPERT_ARENA_OK) {
        throw std::invalid_argument(expert_arena_last_error());
    }
    return policy;
}

}  // namespace expert_cache
