#include "base/settings.h"

#include <algorithm>

namespace expert_cache {

bool settings::was_given(const std::string & dependent_flag) const {
    return std::find(dependent_flags.begin(), dependent_flags.end(), dependent_flag) != dependent_flags.end();
}

// An elastic L2 is never pinned, so asking for the pin in so many words turns it off.
bool settings::is_elastic() const {
    const bool asked_for_pin = has_l1() && pin_l2 && was_given("--expert-cache-pin");
    return elastic.value_or(!asked_for_pin);
}

settings & options() {
    // Global: llama.cpp's parameter structs have no room to carry these from the parser to the loader.
    static settings values;
    return values;
}

}  // namespace expert_cache
