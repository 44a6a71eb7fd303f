#include "link/loss-watch.h"

#include "ggml-backend.h"
#include "link/rpc-loss.h"

namespace expert_cache {
namespace {

// Global: the RPC back end calls its handler with no argument.
std::atomic<bool> is_lost{ false };

void note_loss() {
    is_lost = true;
}

}  // namespace

void watch_for_device_loss() {
    is_lost = false;

    ggml_backend_reg_t rpc = ggml_backend_reg_by_name("RPC");
    if (rpc == nullptr) {
        return;
    }
    auto * handler = static_cast<rpc_loss_handler *>(ggml_backend_reg_get_proc_address(rpc, rpc_loss_handler_name));
    if (handler != nullptr) {
        handler->store(note_loss);
    }
}

const char * device_loss() {
    if (!is_lost) {
        return nullptr;
    }
    return "the connection to an RPC device was lost, and its memory with it; start it and this program again";
}

}  // namespace expert_cache
