// Once a server's loop has stopped, nothing answers the requests that were under way, and its exit waits for their clients.
#pragma once

struct server_response;

namespace expert_cache {

// Answers each with 503, and has a step that is under way cut short unless it ends soon.
void refuse_waiting_requests(server_response & results);

}  // namespace expert_cache
