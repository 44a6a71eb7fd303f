// Which flags go together.
#pragma once

struct llama_model;

namespace expert_cache {

// Throws std::runtime_error with the rule that the flags break on this model.
void check_rules(const llama_model & model);

} // namespace expert_cache
