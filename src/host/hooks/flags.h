// The cache's command-line flags.
#pragma once

#include <string>
#include <vector>

struct common_arg;

namespace expert_cache {

std::vector<common_arg> flags();

// The one flag that may be given more than once. llama.cpp keeps one value for each flag, in its presets too, and lets
// a command line replace the environment's. So the values on one command line are joined into one, a line each.
class repeated_flag {
  public:
    static bool is(const std::string & name);

    // Any other flag's value is returned as it is.
    std::string with_earlier(const std::string & name, const std::string & value);

  private:
    std::string lines;
};

// For llama.cpp's own flags, which would take 32k for 32. Throws on a value that means nothing.
std::string plain_value(const std::string & name, const std::string & value);

// For tools with a parser of their own. If argv[index] is one of the flags, takes it and its value. Exits on a bad one.
bool take_flag(int argc, char ** argv, int & index);

void print_flags();

}  // namespace expert_cache
