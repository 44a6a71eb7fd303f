// Which tokens the library's held lines of the trace belong to, while a server finds out which of its drafts it accepts.
#pragma once

#include "expert_arena.h"

#include <cstdint>
#include <vector>

namespace expert_cache {

// A server's threads take turns with it, so it needs no lock.
class held_trace {
  public:
    bool is_holding() const { return holding; }

    void begin() { holding = true; }

    // For the next line that the library holds.
    void add(int32_t sequence, int32_t position);

    // Rejects a sequence's tokens from this position on.
    void reject(int32_t sequence, int32_t first_position);

    // Has the rest written, and stops holding.
    void settle(const expert_arena * arena);

  private:
    struct token {
        int32_t sequence;
        int32_t position;
    };

    bool                 holding = false;
    std::vector<token>   tokens;
    std::vector<uint8_t> is_kept;
};

}  // namespace expert_cache
