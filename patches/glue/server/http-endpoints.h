// The cache's HTTP routes. All but the live page, which holds no data, pass through the server's own API key check.
#pragma once

#include "../../tools/server/server-http.h"

struct server_routes;

namespace expert_cache {

constexpr const char * view_route = "/expert-cache/view";

// For a server that has a model. It also wraps some of `routes`, so call it before those are registered.
void add_routes(const server_http_context & http, server_routes & routes, bool is_one_of_many);

// For a server that passes requests on to one process per model.
void add_proxy_routes(const server_http_context & http, const server_http_context::handler_t & proxy_get);

// The kernel switch. `routes` is null in multi-model serving, where it only says that it cannot work.
void add_control_routes(const server_http_context & http, server_routes * routes);

// Whether a request must come from this machine, and not from another site's page.
bool is_control_route(const std::string & path);

// The body of the answer if it does not.
std::string control_refusal();

}  // namespace expert_cache
