// The cache's command-line flags.
#pragma once

#include <vector>

struct common_arg;

namespace expert_cache {

std::vector<common_arg> flags();

// For tools with a parser of their own. If argv[index] is one of the flags, takes it and its value. Exits on a bad one.
bool take_flag(int argc, char ** argv, int & index);

void print_flags();

}  // namespace expert_cache
