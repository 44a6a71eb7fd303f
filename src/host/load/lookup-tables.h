// A token needs only a few rows of a lookup table, so a large one is left in its file and mapped.
#pragma once

#include "ggml.h"

struct LLM_TN_IMPL;
struct llama_model_loader;

namespace expert_cache {

// Has the loader leave the tensor in its file, if it is such a table. `flags` are the loader's.
bool leave_table_on_disk(llama_model_loader & loader, const LLM_TN_IMPL & name, const ggml_tensor * tensor, int flags);

}  // namespace expert_cache
