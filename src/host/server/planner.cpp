#include "server/planner.h"

#include <cstdlib>

namespace expert_cache {

void start_through_planner(std::vector<std::string> & command) {
    if (const char * planner = std::getenv("EXPERT_ARENA_PLANNER")) {
        command.insert(command.begin(), { planner, "serve-routed", "--" });
    }
}

}  // namespace expert_cache
