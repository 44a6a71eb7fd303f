// The files that this process's own code came from. A rebuild may round differently, or lay a state out differently.
#pragma once

#include <string>
#include <vector>

namespace expert_cache {

// The server, libllama, ggml and each back end, in a fixed order.
std::vector<std::string> host_files();

}  // namespace expert_cache
