#include "base/settings.h"

#include <algorithm>

namespace expert_cache {

bool settings::was_given(const std::string & dependent_flag) const {
    return std::find(dependent_flags.begin(), dependent_flags.end(), dependent_flag) != dependent_flags.end();
}

settings & options() {
    // Global: llama.cpp's parameter structs have no room to carry these from the parser to the loader.
    static settings values;
    return values;
}

}  // namespace expert_cache
