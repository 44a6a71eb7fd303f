// The server's handler for SIGINT and SIGTERM uses the task queue's mutex and condition variable, so it hangs if it
// has interrupted a thread that is using either. That is likeliest just after a reply, when a prompt is being stored.
#pragma once

#include <functional>

namespace expert_cache {

using stop_handler = std::function<void(int)>;

// The result is safe to call in a signal handler. Its first call has `stop` run on a thread of its own, unless a
// stop_scope has ended. It is empty if no pipe can be had.
stop_handler relay_to_own_thread(const stop_handler & stop);

// Declared after all that the handler uses. A stop lets the main thread go on to destroy those things, so this waits
// at its end for one that is under way.
class stop_scope {
  public:
    stop_scope();
    ~stop_scope();
};

}  // namespace expert_cache
