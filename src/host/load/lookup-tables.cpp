#include "load/lookup-tables.h"

#include "src/llama-model-loader.h"

namespace expert_cache {
namespace {

// A smaller table costs less to keep than its page faults do. On Windows, a mapping would serialise the reads of
// experts.
#ifdef _WIN32
constexpr size_t large_table_bytes = size_t(4) << 30;
#else
constexpr size_t large_table_bytes = size_t(128) << 20;
#endif

bool is_lookup_table(const llama_model_loader & loader, const std::string & name, int flags) {
    if ((flags & llama_model_loader::TENSOR_DUPLICATED) != 0) {
        return false;
    }
    if ((flags & llama_model_loader::TENSOR_READ_LAZY) != 0) {
        return true;
    }
    // Without an output matrix of its own, a model multiplies by all of its token embeddings.
    return name == "token_embd.weight" && loader.get_weight("output.weight") != nullptr;
}

}  // namespace

bool leave_table_on_disk(llama_model_loader & loader, const LLM_TN_IMPL & name, const ggml_tensor * tensor, int flags) {
    const std::string     full_name = name.str();
    const llama_lazy_mode mode      = loader.lazy.mode;
    if (mode == LLAMA_LAZY_MODE_OFF || !is_lookup_table(loader, full_name, flags)) {
        return false;
    }
    if (mode == LLAMA_LAZY_MODE_AUTO && ggml_nbytes(tensor) < large_table_bytes) {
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
