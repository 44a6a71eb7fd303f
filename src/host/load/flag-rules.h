// Which flags go together.
#pragma once

struct llama_model;

namespace expert_cache {

// Throws std::runtime_error with the rule that the flags break on this model. Warns of flags that will have no effect.
void check_flag_rules(const llama_model & model);

// For a run without --expert-cache.
void warn_of_dependent_flags();

}  // namespace expert_cache
