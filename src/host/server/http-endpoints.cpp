#include "server/http-endpoints.h"

#include "base/library.h"
#include "server/kernel-switch.h"
#include "tools/server/server-context.h"

namespace expert_cache {
namespace {

using handler = server_http_context::handler_t;

// Global: the server's routing is set up apart from its routes. It is written before any request is served.
std::string view_path;

handler handler_for(const std::string & path) {
    return [path](const server_http_req &) {
        expert_engine_reply answer = {};
        check(expert_engine_answer(path.c_str(), &answer));

        auto reply          = std::make_unique<server_http_res>();
        reply->content_type = answer.content_type;
        reply->data         = answer.body;
        if (answer.security_policy[0] != '\0') {
            reply->headers["Content-Security-Policy"] = answer.security_policy;
        }
        return reply;
    };
}

// The page puts the reply into its chat. It is sent as plain text, so that no other site can have it shown as a page.
server_http_res_ptr render_markdown(const server_http_req & request) {
    const auto * text = reinterpret_cast<const uint8_t *>(request.body.data());
    const char * html = nullptr;
    const bool   fits = expert_engine_render_markdown(text, request.body.size(), &html) == EXPERT_ARENA_OK;

    auto reply          = std::make_unique<server_http_res>();
    reply->status       = fits ? 200 : 413;
    reply->content_type = "text/plain; charset=utf-8";
    reply->data         = fits ? html : expert_arena_last_error();
    return reply;
}

// With a `proxy`, the routes that hold data are passed on to it.
void add_routes(const server_http_context & http, const handler & proxy) {
    bool holds_data = false;
    for (size_t index = 0; const char * text = expert_engine_route_at(index, &holds_data); ++index) {
        const std::string path = text;
        http.get(path, holds_data && proxy ? proxy : handler_for(path));
        if (!holds_data) {
            view_path = path;
        }
    }
    http.post("/expert-cache/markdown", render_markdown);
}

handler with_cache_metrics(const handler & host_metrics) {
    return [host_metrics](const server_http_req & request) {
        server_http_res_ptr reply = host_metrics(request);
        if (reply->status == 200) {
            reply->data += expert_engine_metrics();
        }
        return reply;
    };
}

}  // namespace

void add_endpoints(const server_http_context & http, server_routes & routes, serving mode) {
    if (!options().is_enabled) {
        return;
    }
    add_routes(http, nullptr);
    routes.get_metrics = with_cache_metrics(routes.get_metrics);
    if (!options().has_kernel_switch) {
        return;
    }
    if (mode == serving::single_model) {
        add_kernel_switch(http, routes);
    } else {
        add_unsupported_kernel_switch(http);
    }
}

void add_proxy_endpoints(const server_http_context & http, const handler & proxy_get) {
    // Any one model may have the cache, whatever this process's own flags are.
    add_routes(http, proxy_get);
    if (options().has_kernel_switch) {
        add_unsupported_kernel_switch(http);
    }
}

bool is_view(const std::string & path, const common_params & params) {
    return !view_path.empty() && path == params.api_prefix + view_path;
}

std::string view_redirect(const std::string &   path,
                          const std::string &   target,
                          const common_params & params,
                          bool                  has_web_ui) {
    if (view_path.empty() || !string_starts_with(path, params.api_prefix)) {
        return "";
    }
    const bool  is_root_free = params.ui && params.public_path.empty() && !has_web_ui;
    std::string way          = expert_engine_way_to_view(path.c_str() + params.api_prefix.size(), is_root_free);
    // Upstream serves a prefix only with a slash after it.
    if (path == params.api_prefix) {
        way = "./" + path.substr(path.rfind('/') + 1) + "/";
    }
    const size_t query = target.find('?');
    return way.empty() || query == std::string::npos ? way : way + target.substr(query);
}

bool is_local_only(const std::string & path) {
    return options().has_kernel_switch && string_ends_with(path, kernel_switch_path);
}

std::string local_only_refusal() {
    return kernel_switch_forbidden();
}

}  // namespace expert_cache
