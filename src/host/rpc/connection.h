// The cache's part in one connection to an RPC server. ggml's back end ends the process when a server goes away. For a
// cached model it carries on with zeros instead, and the engine sees to it that no result is used.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>

struct socket_t;

namespace expert_cache {

// One request of the engine's, as it waits its turn among ggml's own commands.
struct rpc_exchange {
    std::string request;
    bool        has_reply = false;
    std::string reply;
    bool        is_delivered = false;
};

class rpc_connection {
  public:
    // Once HELLO has been answered, with these flags.
    void begin(const std::string & endpoint, socket_t & socket, uint8_t flags);

    bool leads_to_worker() const { return is_worker; }

    // Once a graph has been queued. It returns when a worker has computed it.
    void await_graph() const;

    // The rest are for the connection's thread.
    void carry_out(socket_t & socket, rpc_exchange & exchange);

    // After a command has failed. Returns false if the process must end.
    bool survive_loss(void * reply, size_t bytes);

    // A late reply would be taken for the next command's, so nothing more may be sent.
    bool is_lost() const { return has_failed; }

  private:
    std::string       address;
    bool              is_worker  = false;
    bool              has_failed = false;
    // From the engine's first request on, the worker sends heartbeats, and so its silence can be timed.
    std::atomic<bool> has_spoken{ false };
};

// As expert_engine_exchange_fn. `connection` is null if none could be made. `send` returns once the connection's thread
// has had its turn with the exchange.
int32_t exchange_over(const rpc_connection *                      connection,
                      const char *                                request,
                      const char **                               reply,
                      const std::function<void(rpc_exchange &)> & send);

// ggml asserts that a buffer has an address, which one on a lost server has not.
void * base_or_stand_in(void * base);

}  // namespace expert_cache
