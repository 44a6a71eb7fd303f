// Our addition to the RPC protocol: two commands whose bytes are text for the engine. They are framed as the others are.
#pragma once

#include <cstdint>
#include <string>

struct socket_t;

namespace expert_cache {

// Only a request has a reply. Upstream's commands count up from 0.
constexpr uint8_t rpc_request_command = 0xEA;
constexpr uint8_t rpc_order_command   = 0xEB;

// In the flags of a worker's HELLO. Upstream's count up from the lowest bit.
constexpr uint8_t rpc_worker_flag = 0x80;

bool send_frame(socket_t & socket, const std::string & text);

// A busy worker sends these before its reply, to show that it lives.
bool send_heartbeat(socket_t & socket);

// Passes over heartbeats. Fails for a frame that is over the engine's limit, or if the process must stop.
bool receive_frame(socket_t & socket, std::string & text);

}  // namespace expert_cache
