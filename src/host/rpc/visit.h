// The cache's part in an RPC server, while one client is connected. Unless the process is a worker, it does nothing.
#pragma once

#include "ggml-backend.h"

#include <condition_variable>
#include <mutex>
#include <thread>
#include <unordered_set>

struct socket_t;

namespace expert_cache {

class rpc_visit {
  public:
    // It must outlive the server's graphs.
    explicit rpc_visit(socket_t & client);
    rpc_visit(const rpc_visit &) = delete;
    ~rpc_visit();

    // For HELLO.
    static uint8_t flags();

    static bool is_for_engine(uint8_t command);

    // After such a command's first byte. Returns false if the connection must end, as the next does.
    bool answer(uint8_t command, const std::unordered_set<ggml_backend_buffer_t> & buffers);

    static bool prepare(ggml_cgraph * graph);

    // Heartbeats are sent while one of these lives, if `is_long`. The next reply must be to a request of the engine's.
    class busy_scope {
      public:
        busy_scope(rpc_visit & owner, bool is_long);
        busy_scope(const busy_scope &) = delete;
        ~busy_scope();

      private:
        rpc_visit & visit;
    };

  private:
    void send_heartbeats();

    socket_t &              socket;
    std::mutex              mutex;  // guards the next two, and the socket while it is busy
    bool                    is_busy = false;
    bool                    is_over = false;
    std::condition_variable ended;
    std::thread             heart;  // from the engine's first request on, as stock's client would not understand it
};

}  // namespace expert_cache
