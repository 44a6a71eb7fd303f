#include "rpc/frames.h"

#include "engine.h"
#include "ggml/src/ggml-rpc/transport.h"

namespace expert_cache {
namespace {

// In place of a frame's size.
constexpr uint64_t heartbeat = UINT64_MAX;

}  // namespace

bool send_frame(socket_t & socket, const std::string & text) {
    const uint64_t size = text.size();
    return socket.send_data(&size, sizeof(size)) && socket.send_data(text.data(), size) && socket.flush();
}

bool send_heartbeat(socket_t & socket) {
    return socket.send_data(&heartbeat, sizeof(heartbeat)) && socket.flush();
}

bool receive_frame(socket_t & socket, std::string & text) {
    uint64_t size = heartbeat;
    while (size == heartbeat) {
        if (expert_engine_must_stop_now() || !socket.recv_data(&size, sizeof(size))) {
            return false;
        }
    }
    if (size > expert_engine_most_message_bytes()) {
        return false;
    }
    text.resize(size);
    return socket.recv_data(text.data(), size);
}

}  // namespace expert_cache
