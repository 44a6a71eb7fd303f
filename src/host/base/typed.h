// Sizes and paths as people type them. The library reads them.
#pragma once

#include "llama.h"

#include <cstdint>
#include <string>
#include <vector>

namespace expert_cache {

// It stays as text until the whole that a percentage refers to is known. Each figure is zero for "auto".
class LLAMA_API typed_size {
  public:
    typed_size() = default;

    // Throws std::invalid_argument.
    explicit typed_size(std::string typed);

    uint64_t of(uint64_t whole) const;
    uint64_t of_ram() const;
    uint64_t of_disks(const std::vector<std::string> & directories) const;

    bool is_automatic() const { return of(0) == 0; }

    // Null, or why the user may have meant something else.
    const char * doubt() const { return reason_to_doubt; }

  private:
    std::string  text            = "auto";
    const char * reason_to_doubt = nullptr;
};

// In seconds. Throws std::invalid_argument.
LLAMA_API uint64_t typed_age(const std::string & typed);

LLAMA_API std::string typed_path(const std::string & typed);

}  // namespace expert_cache
