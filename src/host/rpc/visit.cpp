#include "rpc/visit.h"

#include "engine.h"
#include "ggml/src/ggml-rpc/transport.h"
#include "rpc/frames.h"
#include "rpc/socket-options.h"

#include <vector>

namespace expert_cache {
namespace {

// The shortest stall timeout is a second.
constexpr std::chrono::milliseconds heartbeat_period(250);

std::vector<expert_engine_span> spans_of(const std::unordered_set<ggml_backend_buffer_t> & buffers) {
    std::vector<expert_engine_span> spans;
    for (ggml_backend_buffer_t buffer : buffers) {
        const auto base = reinterpret_cast<uintptr_t>(ggml_backend_buffer_get_base(buffer));
        if (base != 0) {
            spans.push_back({ base, ggml_backend_buffer_get_size(buffer) });
        }
    }
    return spans;
}

}  // namespace

rpc_visit::rpc_visit(socket_t & client) : socket(client) {
    if (expert_engine_is_worker()) {
        probe_when_idle(socket.descriptor());
    }
}

rpc_visit::~rpc_visit() {
    if (!heart.joinable()) {
        return;
    }
    {
        std::lock_guard<std::mutex> lock(mutex);
        is_over = true;
    }
    ended.notify_one();
    heart.join();
    expert_engine_end_visit();
}

uint8_t rpc_visit::flags() {
    return expert_engine_is_worker() ? rpc_worker_flag : 0;
}

bool rpc_visit::is_for_engine(uint8_t command) {
    return (command == rpc_request_command || command == rpc_order_command) && expert_engine_is_worker();
}

bool rpc_visit::answer(uint8_t command, const std::unordered_set<ggml_backend_buffer_t> & buffers) {
    std::string request;
    if (!receive_frame(socket, request)) {
        return false;
    }
    if (!heart.joinable()) {
        heart = std::thread(&rpc_visit::send_heartbeats, this);
    }
    const std::vector<expert_engine_span> spans = spans_of(buffers);

    const auto * bytes     = reinterpret_cast<const uint8_t *>(request.data());
    const bool   has_reply = command == rpc_request_command;
    const char * reply     = nullptr;
    {
        const busy_scope busy(*this, has_reply);
        if (!expert_engine_answer_server(bytes, request.size(), spans.data(), spans.size(),
                                         has_reply ? &reply : nullptr)) {
            return false;
        }
    }
    return !has_reply || send_frame(socket, reply);
}

bool rpc_visit::prepare(ggml_cgraph * graph) {
    return !expert_engine_is_worker() || expert_engine_prepare_served_graph(graph);
}

void rpc_visit::send_heartbeats() {
    std::unique_lock<std::mutex> lock(mutex);
    while (!ended.wait_for(lock, heartbeat_period, [this] { return is_over; })) {
        if (expert_engine_is_worker_stopping()) {
            shut_down(socket.descriptor());
        } else if (is_busy) {
            send_heartbeat(socket);
        }
    }
}

rpc_visit::busy_scope::busy_scope(rpc_visit & owner, bool is_long) : visit(owner) {
    std::lock_guard<std::mutex> lock(visit.mutex);
    visit.is_busy = is_long;
}

rpc_visit::busy_scope::~busy_scope() {
    std::lock_guard<std::mutex> lock(visit.mutex);
    visit.is_busy = false;
}

}  // namespace expert_cache
