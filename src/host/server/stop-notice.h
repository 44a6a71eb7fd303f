// Once a server's loop has stopped, nothing answers the requests that were under way, and its exit waits for their clients.
#pragma once

struct server_response;

namespace expert_cache {

// Answers each with 503.
void refuse_waiting_requests(server_response & results);

}  // namespace expert_cache
