// The live kernel switch, and the stamp that says which mode made each response.
#pragma once

#include "tools/server/server-http.h"

struct server_routes;

namespace expert_cache {

constexpr const char * kernel_switch_path = "/expert-cache/kernel";

// It also wraps those of `routes` that decode.
void add_kernel_switch(const server_http_context & http, server_routes & routes);

// For multi-model serving, where the endpoint only says that it cannot work.
void add_unsupported_kernel_switch(const server_http_context & http);

// The body of the answer to a peer that may not use the switch.
std::string kernel_switch_forbidden();

}  // namespace expert_cache
