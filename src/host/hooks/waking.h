// A server's sleep. One that has lost an RPC device goes to sleep too, and the next request loads the model again.
#pragma once

#include "llama.h"

#include <functional>
#include <mutex>
#include <stdexcept>

namespace expert_cache {

// For a server to answer with 503.
struct unavailable : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// Whether the model has RPC devices. If so, the server may sleep although the user has not asked for that.
LLAMA_API bool may_lose_device();

LLAMA_API bool must_sleep_after_loss();

// One request's turn to wake the server. Keep it until the server is awake.
class LLAMA_API wake_turn {
  public:
    // Throws `unavailable` if the server needs waking, and a device does not answer or there is no room for the models.
    explicit wake_turn(const std::function<bool()> & is_sleeping);
    ~wake_turn();

  private:
    std::unique_lock<std::mutex> lock;
};

// After the model has failed to load again. Returns whether the server may go back to sleep, instead of ending.
LLAMA_API bool note_failed_wake();

LLAMA_API bool has_failed_to_wake();

// For the request whose turn it is.
LLAMA_API void throw_if_failed_to_wake();

}  // namespace expert_cache
