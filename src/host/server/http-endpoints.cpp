#include "server/http-endpoints.h"

#include "base/library.h"
#include "base/settings.h"
#include "expert_arena.h"
#include "load/target-status.h"
#include "server/kernel-switch.h"
#include "store/prompt-store.h"
#include "tools/server/server-context.h"

#include <atomic>

namespace expert_cache {
namespace {

constexpr const char * stats_path = "/expert-cache";
constexpr const char * map_path   = "/expert-cache/map";

std::atomic<bool> has_view{ false };

server_http_res_ptr serve_view(const server_http_req &) {
    auto reply                                = std::make_unique<server_http_res>();
    reply->content_type                       = "text/html; charset=utf-8";
    reply->data                               = view_page();
    reply->headers["Content-Security-Policy"] = view_security_policy();
    return reply;
}

void add_view(const server_http_context & http) {
    http.get(view_path, serve_view);
    has_view = true;
}

// Relative, so that it holds behind a proxy that adds a prefix of its own.
std::string way_to_view(const std::string & path, const common_params & params, web_ui ui) {
    const bool is_root_free = params.ui && params.public_path.empty() && ui == web_ui::absent;
    if (is_root_free && path == params.api_prefix + "/") {
        return std::string(".") + view_path;
    }
    if (path == params.api_prefix + stats_path + "/") {
        return "view";
    }
    if (path == params.api_prefix + view_path + "/") {
        return "../view";
    }
    return "";
}

// Both are JSON objects, and `prompts` may be "".
std::string with_prompts(const std::string & report, const std::string & prompts) {
    if (prompts.empty()) {
        return report;
    }
    const std::string separator = report == "{}" ? "" : ",";
    return "{\"prompts\":" + prompts + separator + report.substr(1);
}

server_http_context::handler_t json_report_handler(uint32_t kind) {
    return [kind](const server_http_req &) {
        auto reply  = std::make_unique<server_http_res>();
        reply->data = target_report(kind);
        // A dense model, or one that is asleep, has no arena.
        if (reply->data.empty()) {
            reply->data = "{}";
        }
        if (kind == EXPERT_ARENA_REPORT_JSON) {
            reply->data = with_prompts(reply->data, prompts_report(kind));
        }
        return reply;
    };
}

server_http_context::handler_t with_cache_metrics(const server_http_context::handler_t & host_metrics) {
    return [host_metrics](const server_http_req & request) {
        server_http_res_ptr reply = host_metrics(request);
        if (reply->status == 200) {
            reply->data += target_report(EXPERT_ARENA_REPORT_PROMETHEUS);
            reply->data += prompts_report(EXPERT_ARENA_REPORT_PROMETHEUS);
        }
        return reply;
    };
}

bool has_kernel_switch() {
    return options().enabled && options().control;
}

}  // namespace

void add_endpoints(const server_http_context & http, server_routes & routes, serving mode) {
    if (!options().enabled) {
        return;
    }
    http.get(stats_path, json_report_handler(EXPERT_ARENA_REPORT_JSON));
    http.get(map_path, json_report_handler(EXPERT_ARENA_REPORT_MAP));
    add_view(http);
    routes.get_metrics = with_cache_metrics(routes.get_metrics);
    if (!has_kernel_switch()) {
        return;
    }
    if (mode == serving::single_model) {
        add_kernel_switch(http, routes);
    } else {
        add_unsupported_kernel_switch(http);
    }
}

void add_proxy_endpoints(const server_http_context & http, const server_http_context::handler_t & proxy_get) {
    // Any one model may have the cache, whatever this process's own flags are.
    http.get(stats_path, proxy_get);
    http.get(map_path, proxy_get);
    add_view(http);
    if (has_kernel_switch()) {
        add_unsupported_kernel_switch(http);
    }
}

std::string view_redirect(const std::string &   path,
                          const std::string &   target,
                          const common_params & params,
                          web_ui                ui) {
    const std::string way   = has_view ? way_to_view(path, params, ui) : "";
    const size_t      query = target.find('?');
    return way.empty() || query == std::string::npos ? way : way + target.substr(query);
}

bool is_local_only(const std::string & path) {
    return has_kernel_switch() && string_ends_with(path, kernel_switch_path);
}

std::string local_only_refusal() {
    return kernel_switch_forbidden();
}

}  // namespace expert_cache
