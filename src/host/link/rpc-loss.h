// ggml's RPC back end ends the process when a server goes away. With a handler set, it carries on with zeros instead,
// and the handler sees to it that no result is used. The back end may be a plug-in, so the handler is found by name.
#pragma once

#include <atomic>
#include <cstring>

namespace expert_cache {

using rpc_loss_handler = std::atomic<void (*)()>;

constexpr const char * rpc_loss_handler_name = "expert_cache_rpc_loss_handler";

// Global: the back end's own threads meet the loss, and they know of no model.
inline rpc_loss_handler on_rpc_loss{ nullptr };

// Returns false if there is no handler.
inline bool survive_rpc_loss(void * reply, size_t bytes) {
    const auto handler = on_rpc_loss.load();
    if (handler == nullptr) {
        return false;
    }
    handler();
    if (reply != nullptr) {
        std::memset(reply, 0, bytes);
    }
    return true;
}

}  // namespace expert_cache
