#include "rpc/socket-options.h"

#include "engine.h"

#ifdef _WIN32
#    include <winsock2.h>
// It needs the one above.
#    include <mstcpip.h>
#else
#    include <netinet/in.h>
#    include <netinet/tcp.h>
#    include <sys/socket.h>
#    include <sys/time.h>
#endif

namespace expert_cache {
namespace {

constexpr int seconds_before_probes  = 30;
constexpr int seconds_between_probes = 3;

template <typename value_type> void set_option(uintptr_t socket, int level, int name, const value_type & value) {
    setsockopt(socket, level, name, reinterpret_cast<const char *>(&value), sizeof(value));
}

// 0 is no limit.
void set_timeouts(uintptr_t socket, uint32_t milliseconds) {
#ifdef _WIN32
    const DWORD limit = milliseconds;
#else
    timeval limit = {};
    limit.tv_sec  = milliseconds / 1000;
    limit.tv_usec = milliseconds % 1000 * 1000;
#endif
    set_option(socket, SOL_SOCKET, SO_RCVTIMEO, limit);
    set_option(socket, SOL_SOCKET, SO_SNDTIMEO, limit);
}

}  // namespace

void limit_waits(uintptr_t socket) {
    set_timeouts(socket, expert_engine_patience_ms());
}

void wait_without_limit(uintptr_t socket) {
    set_timeouts(socket, 0);
}

#ifdef _WIN32
void probe_when_idle(uintptr_t socket) {
    tcp_keepalive times    = { 1, seconds_before_probes * 1000, seconds_between_probes * 1000 };
    DWORD         returned = 0;
    WSAIoctl(socket, SIO_KEEPALIVE_VALS, &times, sizeof(times), nullptr, 0, &returned, nullptr, nullptr);
}
#else
void probe_when_idle(uintptr_t socket) {
    set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
#    ifdef __APPLE__
    set_option(socket, IPPROTO_TCP, TCP_KEEPALIVE, seconds_before_probes);
#    else
    set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, seconds_before_probes);
#    endif
    set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, seconds_between_probes);
}
#endif

void shut_down(uintptr_t socket) {
#ifdef _WIN32
    shutdown(socket, SD_BOTH);
#else
    shutdown(socket, SHUT_RDWR);
#endif
}

}  // namespace expert_cache
