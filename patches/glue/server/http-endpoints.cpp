#include "server/http-endpoints.h"

#include "hooks/tools.h"
#include "tools/server/server-context.h"

namespace expert_cache {
namespace {

constexpr unsigned char view_page[] = {
#include "view-page.inc"
};

void add_view(const server_http_context & http) {
    http.get(view_route, [](const server_http_req &) {
        auto reply          = std::make_unique<server_http_res>();
        reply->content_type = "text/html; charset=utf-8";
        reply->data.assign(std::begin(view_page), std::end(view_page));
        reply->headers["Content-Security-Policy"] =
            "default-src 'none'; connect-src 'self'; img-src data:; script-src 'unsafe-inline'; style-src "
            "'unsafe-inline'; form-action 'none'";
        return reply;
    });
}

server_http_context::handler_t serving(std::string (*report)()) {
    return [report](const server_http_req &) {
        auto              reply = std::make_unique<server_http_res>();
        // A dense model, or one that is asleep, has no active tier.
        const std::string text  = report();
        reply->data             = text.empty() ? "{}" : text;
        return reply;
    };
}

}  // namespace

void add_routes(const server_http_context & http, server_routes & routes, bool is_one_of_many) {
    if (!options().enabled) {
        return;
    }
    http.get("/expert-cache", serving(json_report));
    http.get("/expert-cache/map", serving(map_report));
    add_view(http);
    add_control_routes(http, is_one_of_many ? nullptr : &routes);
    routes.get_metrics = [host_metrics = routes.get_metrics](const server_http_req & request) {
        server_http_res_ptr reply = host_metrics(request);
        if (reply->status == 200) {
            reply->data += prometheus_report();
        }
        return reply;
    };
}

void add_proxy_routes(const server_http_context & http, const server_http_context::handler_t & proxy_get) {
    http.get("/expert-cache", proxy_get);
    http.get("/expert-cache/map", proxy_get);
    add_view(http);
    add_control_routes(http, nullptr);
}

}  // namespace expert_cache
