// The server's handler for SIGINT and SIGTERM takes the task queue's mutex, and hangs if it has interrupted the holder.
#pragma once

#include <csignal>

namespace expert_cache {

// While one lives, those signals go to other threads. Windows always handles them on a thread of their own.
class stop_signals_elsewhere {
#ifndef _WIN32
  public:
    stop_signals_elsewhere() {
        sigset_t stops;
        sigemptyset(&stops);
        sigaddset(&stops, SIGINT);
        sigaddset(&stops, SIGTERM);
        pthread_sigmask(SIG_BLOCK, &stops, &blocked_before);
    }

    stop_signals_elsewhere(const stop_signals_elsewhere &) = delete;

    ~stop_signals_elsewhere() { pthread_sigmask(SIG_SETMASK, &blocked_before, nullptr); }

  private:
    sigset_t blocked_before;
#endif
};

}  // namespace expert_cache
