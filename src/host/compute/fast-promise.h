// With the fast kernels, output is promised to be the same for any threads, batches and prefix reuse. Settings in which
// that would not hold are refused, unless the user has asked to go on.
#pragma once

#include <string>

namespace expert_cache {

// The refusal for this reason. "" if the kernels are not the fast ones, or the user has asked to go on.
std::string refusal_of_varying(const std::string & reason);

// For a reason that lasts as long as the process. Only the first is kept.
void note_that_fast_may_vary(const std::string & reason);

// The refusal for that one, or "".
std::string lasting_refusal_of_varying();

}  // namespace expert_cache
