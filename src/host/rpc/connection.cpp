#include "rpc/connection.h"

#include "engine.h"
#include "ggml/src/ggml-rpc/transport.h"
#include "rpc/frames.h"
#include "rpc/socket-options.h"

#include <cstring>

namespace expert_cache {

void rpc_connection::begin(const std::string & endpoint, socket_t & socket, uint8_t flags) {
    address   = endpoint;
    is_worker = (flags & rpc_worker_flag) != 0;
    wait_without_limit(socket.descriptor());
    probe_when_idle(socket.descriptor());
}

int32_t exchange_over(const rpc_connection *                      connection,
                      const char *                                request,
                      const char **                               reply,
                      const std::function<void(rpc_exchange &)> & send) {
    if (connection == nullptr) {
        return EXPERT_ENGINE_UNREACHABLE;
    }
    if (!connection->leads_to_worker()) {
        return EXPERT_ENGINE_IS_PLAIN_SERVER;
    }
    // Thread-local: the engine reads the reply after this has returned.
    thread_local rpc_exchange latest;
    latest.request      = request;
    latest.has_reply    = reply != nullptr;
    latest.is_delivered = false;
    send(latest);
    if (reply != nullptr) {
        *reply = latest.reply.c_str();
    }
    return latest.is_delivered ? EXPERT_ENGINE_DELIVERED : EXPERT_ENGINE_UNREACHABLE;
}

void rpc_connection::await_graph() const {
    if (has_spoken) {
        expert_engine_await_worker(address.c_str());
    }
}

void rpc_connection::carry_out(socket_t & socket, rpc_exchange & exchange) {
    if (!has_spoken.exchange(true)) {
        limit_waits(socket.descriptor());
    }
    const uint8_t command = exchange.has_reply ? rpc_request_command : rpc_order_command;
    const bool    is_sent = socket.send_data(&command, 1) && send_frame(socket, exchange.request);
    exchange.is_delivered = is_sent && (!exchange.has_reply || receive_frame(socket, exchange.reply));
    if (!exchange.is_delivered) {
        survive_loss(nullptr, 0);
    }
}

bool rpc_connection::survive_loss(void * reply, size_t bytes) {
    has_failed = true;
    if (reply != nullptr) {
        std::memset(reply, 0, bytes);
    }
    return expert_engine_note_device_loss(address.c_str());
}

void * base_or_stand_in(void * base) {
    constexpr uintptr_t any_aligned_address = 1 << 20;
    return base != nullptr ? base : reinterpret_cast<void *>(any_aligned_address);
}

}  // namespace expert_cache
