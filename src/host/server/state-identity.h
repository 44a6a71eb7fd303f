// Whose a stored prompt is: the files that its state was computed from, and a text for everything else.
#pragma once

#include "common.h"

#include <string>
#include <vector>

struct server_task;

namespace expert_cache {

// The model's first.
std::vector<std::string> files_behind_state(const common_params & params);

// What all of a server's requests share. `draft` may be null.
std::string setting_of_server(const common_params & params, const llama_context * target, const llama_context * draft);

// What a request chooses for itself.
std::string setting_of_request(const server_task & task, const std::vector<common_adapter_lora_info> & adapters);

}  // namespace expert_cache
