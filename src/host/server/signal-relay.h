// The server's handler for SIGINT and SIGTERM uses the task queue's mutex and condition variable, so it hangs if it
// has interrupted a thread that is using either. That is likeliest just after a reply, when a prompt is being stored.
#pragma once

#include <functional>

namespace expert_cache {

using stop_handler = std::function<void(int)>;

// The result is safe to call in a signal handler. Its first call has `stop` run on a thread of its own. It is empty
// on Windows, which starts a thread for each console event, and if no pipe can be had.
stop_handler relay_to_own_thread(const stop_handler & stop);

}  // namespace expert_cache
