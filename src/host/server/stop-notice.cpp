#include "server/stop-notice.h"

#include "engine.h"
#include "tools/server/server-queue.h"

namespace expert_cache {
namespace {

struct stop_notice final : server_task_result_error {
    server_task_result * clone() const override { return new stop_notice(*this); }
};

}  // namespace

void refuse_waiting_requests(server_response & results) {
    auto notice      = std::make_unique<stop_notice>();
    notice->err_type = ERROR_TYPE_UNAVAILABLE;
    notice->err_msg  = "The server is stopping";
    results.broadcast(std::move(notice));
    expert_engine_begin_stopping();
}

}  // namespace expert_cache
