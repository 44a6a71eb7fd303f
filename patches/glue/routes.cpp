#include "routes.h"

#include "expert-cache.h"

namespace expert_cache {

void add_routes(const server_http_context & http, server_http_context::handler_t & metrics) {
    if (!options().enabled) {
        return;
    }
    http.get("/expert-cache", [](const server_http_req &) {
        auto reply = std::make_unique<server_http_res>();
        // A dense model, or one that is asleep, has no active tier.
        const std::string report = json_report();
        reply->data = report.empty() ? "{}" : report;
        return reply;
    });
    metrics = [host_metrics = metrics](const server_http_req & request) {
        server_http_res_ptr reply = host_metrics(request);
        if (reply->status == 200) {
            reply->data += prometheus_report();
        }
        return reply;
    };
}

void add_proxy_routes(const server_http_context & http, const server_http_context::handler_t & proxy_get) {
    http.get("/expert-cache", proxy_get);
}

} // namespace expert_cache
