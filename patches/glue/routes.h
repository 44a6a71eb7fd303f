// The cache's HTTP routes. They pass through the server's own API key check.
#pragma once

#include "../tools/server/server-http.h"

namespace expert_cache {

// For a server that has a model. It also adds the cache's counters to `metrics`, so call it before that is registered.
void add_routes(const server_http_context & http, server_http_context::handler_t & metrics);

// For a server that passes requests on to one process per model.
void add_proxy_routes(const server_http_context & http, const server_http_context::handler_t & proxy_get);

} // namespace expert_cache
