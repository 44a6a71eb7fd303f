// Which flags go together, and what the build needs of the machine.
#pragma once

struct llama_model;

namespace expert_cache {

// Throws std::runtime_error with the rule that the flags break on this model.
void check_rules(const llama_model & model);

void warn_of_missing_cuda();

}  // namespace expert_cache
