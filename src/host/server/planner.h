// A router that `expert-arena serve` has started has that command plan each model, and then start its server.
#pragma once

#include <string>
#include <vector>

namespace expert_cache {

// `command` is a server's, with the program first. It is left as it is under any other router.
void start_through_planner(std::vector<std::string> & command);

}  // namespace expert_cache
