#include "base/typed.h"

#include "expert_arena.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace expert_cache {
namespace {

void refuse_on_error(expert_arena_status status) {
    if (status != EXPERT_ARENA_OK) {
        throw std::invalid_argument(expert_arena_last_error());
    }
}

uint64_t capacity(const char * directory) {
    uint64_t bytes = 0;
    refuse_on_error(expert_arena_capacity(directory, &bytes));
    return bytes;
}

}  // namespace

typed_size::typed_size(std::string typed) : text(std::move(typed)) {
    uint64_t bytes = 0;
    refuse_on_error(expert_arena_parse_size(text.c_str(), 0, &bytes, &reason_to_doubt));
}

uint64_t typed_size::of(uint64_t whole) const {
    uint64_t     bytes  = 0;
    const char * unused = nullptr;
    refuse_on_error(expert_arena_parse_size(text.c_str(), whole, &bytes, &unused));
    return bytes;
}

uint64_t typed_size::of_ram() const {
    return of(capacity(nullptr));
}

uint64_t typed_size::of_disks(const std::vector<std::string> & directories) const {
    // Only a percentage is worth asking a disk for, which may have hung.
    if (of(0) == of(uint64_t(1) << 60)) {
        return of(0);
    }
    uint64_t smallest = directories.empty() ? 0 : UINT64_MAX;
    for (const std::string & directory : directories) {
        smallest = std::min(smallest, capacity(directory.c_str()));
    }
    return of(smallest);
}

uint64_t typed_age(const std::string & typed) {
    uint64_t seconds = 0;
    refuse_on_error(expert_arena_parse_age(typed.c_str(), &seconds));
    return seconds;
}

std::string typed_path(const std::string & typed) {
    const char * path = nullptr;
    refuse_on_error(expert_arena_parse_path(typed.c_str(), &path));
    return path;
}

}  // namespace expert_cache
