#include "server/signal-relay.h"

#include <mutex>

#ifndef _WIN32
#    include <fcntl.h>
#    include <unistd.h>

#    include <cerrno>
#    include <thread>
#endif

namespace expert_cache {
namespace {

// Global: signals are the process's.
std::mutex stop_mutex;
bool       can_stop = true;

void stop_if_in_scope(const stop_handler & stop, int signal) {
    std::lock_guard<std::mutex> lock(stop_mutex);
    if (can_stop) {
        stop(signal);
    }
}

}  // namespace

stop_scope::stop_scope() {
    std::lock_guard<std::mutex> lock(stop_mutex);
    can_stop = true;
}

stop_scope::~stop_scope() {
    std::lock_guard<std::mutex> lock(stop_mutex);
    can_stop = false;
}

#ifdef _WIN32

// Windows starts a thread for each console event.
stop_handler relay_to_own_thread(const stop_handler & stop) {
    return [stop](int signal) {
        stop_if_in_scope(stop, signal);
    };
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
    stop_if_in_scope(stop, signal);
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
