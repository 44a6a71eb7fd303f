#include "server/signal-relay.h"

#ifndef _WIN32
#    include <fcntl.h>
#    include <unistd.h>

#    include <cerrno>
#    include <thread>
#endif

namespace expert_cache {

#ifdef _WIN32

stop_handler relay_to_own_thread(const stop_handler &) {
    return {};
}

#else

namespace {

void await_signal(int pipe_end, const stop_handler & stop) {
    int signal = 0;
    while (read(pipe_end, &signal, sizeof(signal)) < 0) {
        if (errno != EINTR) {
            return;
        }
    }
    stop(signal);
}

void send_signal(int pipe_end, int signal) {
    const int                      interrupted_errno = errno;
    // The pipe is empty and its other end is never closed, so this cannot fail.
    [[maybe_unused]] const ssize_t written           = write(pipe_end, &signal, sizeof(signal));
    errno                                            = interrupted_errno;
}

}  // namespace

stop_handler relay_to_own_thread(const stop_handler & stop) {
    int ends[2];
    if (pipe(ends) != 0) {
        return {};
    }
    for (const int end : ends) {
        fcntl(end, F_SETFD, FD_CLOEXEC);
    }
    std::thread(await_signal, ends[0], stop).detach();
    return [write_end = ends[1]](int signal) {
        send_signal(write_end, signal);
    };
}

#endif

}  // namespace expert_cache
