// The cache's HTTP endpoints. All but the live page, which holds no data, pass through the server's own API key check.
#pragma once

#include "../../tools/server/server-http.h"

struct common_params;
struct server_routes;

namespace expert_cache {

enum class serving { single_model, multi_model };

// For a server that has a model. It also wraps some of `routes`, so call it before those are registered.
void add_endpoints(const server_http_context & http, server_routes & routes, serving mode);

// For a server that passes requests on to one process per model.
void add_proxy_endpoints(const server_http_context & http, const server_http_context::handler_t & proxy_get);

bool is_view(const std::string & path, const common_params & params);

// Where to send a GET that means the live page, or "". `target` is `path` as it was sent, with its query.
std::string view_redirect(const std::string &   path,
                          const std::string &   target,
                          const common_params & params,
                          bool                  has_web_ui);

// Whether a request must come from this machine, and not from another site's page.
bool is_local_only(const std::string & path);

// The body of the answer if it does not.
std::string local_only_refusal();

}  // namespace expert_cache
