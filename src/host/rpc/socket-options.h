// How long a connection waits for a machine that has gone silent.
#pragma once

#include <cstdint>

namespace expert_cache {

// Sends, receives and, on Linux, connecting then fail after the stall timeout. It does nothing if the cache is off.
void limit_waits(uintptr_t socket);

void wait_without_limit(uintptr_t socket);

// Has the system end the connection about a minute after the other machine has vanished, even if it is idle.
void probe_when_idle(uintptr_t socket);

// Ends the connection, and so any wait of another thread's.
void shut_down(uintptr_t socket);

}  // namespace expert_cache
