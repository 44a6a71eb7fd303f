#include "load/lookup-tables.h"

#include "engine.h"
#include "src/llama-model-loader.h"

namespace expert_cache {

bool leave_table_on_disk(llama_model_loader & loader, const LLM_TN_IMPL & name, const ggml_tensor * tensor, int flags) {
    const std::string     full_name = name.str();
    const llama_lazy_mode mode      = loader.lazy.mode;
    if (mode == LLAMA_LAZY_MODE_OFF || (flags & llama_model_loader::TENSOR_DUPLICATED) != 0) {
        return false;
    }
    // With --lazy-mode on, any table counts as large.
    const uint64_t bytes      = mode == LLAMA_LAZY_MODE_AUTO ? ggml_nbytes(tensor) : UINT64_MAX;
    const bool     has_output = loader.get_weight("output.weight") != nullptr;
    const bool     is_marked  = (flags & llama_model_loader::TENSOR_READ_LAZY) != 0;
    if (!expert_engine_is_large_table(full_name.c_str(), bytes, has_output, is_marked)) {
        return false;
    }
    const auto * weight = loader.no_alloc ? nullptr : &loader.require_weight(full_name.c_str());

    // In automatic mode, the loader would apply its own threshold.
    loader.lazy.mode   = LLAMA_LAZY_MODE_ON;
    const bool is_lazy = loader.lazy.add(full_name, tensor, weight);
    loader.lazy.mode   = mode;
    return is_lazy;
}

}  // namespace expert_cache
