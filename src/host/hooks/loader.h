// What llama.cpp calls as it loads a model, in order. With the cache off, none of this changes the load.
#pragma once

#include "ggml-backend.h"
#include "llama.h"

#include <string>
#include <utility>
#include <vector>

struct LLM_TN_IMPL;
struct llama_model_loader;

namespace expert_cache {

// While it lives, the model that this thread loads from these files gets the cache. Others, such as a draft, do not.
class LLAMA_API target_scope {
  public:
    explicit target_scope(const std::vector<std::string> & paths);
    ~target_scope();
};

// The loader has opened its `index`th file.
void note_file(size_t index, const char * path);

// Once every file's tensors are listed: shows an expert-major file's experts as the standard tensors. Throws if its
// metadata is inconsistent, or if the model will not get the cache.
void unpack_expert_major(llama_model_loader & loader);

// Before any tensor is made. Throws if the flags do not suit the model.
void begin_load(const llama_model & model, llama_model_loader & loader);

// After that. Cached experts are never repacked, and no stock command repacks only the other weights.
bool may_repack();

// Whether a lookup table is left in its file, to be read by row. `flags` are the loader's.
bool read_by_row(llama_model_loader & loader, const LLM_TN_IMPL & name, const ggml_tensor * tensor, int flags);

// The buffer type for a tensor: the cache's own for experts that would be in RAM, a rolling one for FRONT tensors, a
// worker's for all that would be on it, and else `chosen`.
ggml_backend_buffer_type_t claim(ggml_backend_buffer_type_t chosen,
                                 ggml_op                    op,
                                 const LLM_TN_IMPL &        name,
                                 const ggml_tensor *        tensor);

// Buffers of this type have no memory.
bool is_cache_buffer_type(ggml_backend_buffer_type_t type);

// Once the buffers exist: opens the cache, and takes its tensors out of those that are still to be loaded. Throws on
// failure, as when another model has the cache.
void attach(const llama_model &                                                          model,
            llama_model_loader &                                                         loader,
            std::vector<std::pair<ggml_context *, std::vector<ggml_backend_buffer_t>>> & to_load);

// As a model is freed.
void detach(const llama_model & model);

// Whether any of its experts are on another machine. Each graph is then waited for, so a pipeline would gain nothing.
bool has_workers(const llama_model & model);

// What experts would be in without the cache, for tensors such as a LoRA's that follow their base.
ggml_backend_buffer_type_t plain_buffer_type(ggml_backend_buffer_type_t type);

}  // namespace expert_cache
