// What libllama's loader and context call. With the cache off, every call here does nothing.
#pragma once

#include "ggml-backend.h"

#include <memory>
#include <utility>
#include <vector>

struct LLM_TN_IMPL;
struct llama_model;
struct llama_model_loader;
struct llm_graph_context;

namespace expert_cache {

class model_cache;
class session;

// The loader has opened its `index`th file.
void note_file(size_t index, const char * path);

// Once every file's tensors are listed: shows an expert-major file's experts as the standard tensors. Throws if its
// metadata is inconsistent, or if the model will not get the cache.
void unpack_expert_major(llama_model_loader & loader);

// Whether a lookup table is left in its file, to be read by row. `flags` are the loader's.
bool read_by_row(llama_model_loader & loader, const LLM_TN_IMPL & name, const ggml_tensor * tensor, int flags);

// Before any tensor is made.
void begin_load(const llama_model & model, llama_model_loader & loader);

// The buffer type for a tensor: the cache's own for experts that would be in host memory, else `chosen`.
ggml_backend_buffer_type_t claim(ggml_backend_buffer_type_t chosen,
                                 ggml_op                    op,
                                 const LLM_TN_IMPL &        name,
                                 const ggml_tensor *        tensor);

// Once the buffers exist: takes the experts out of the data that is still to be loaded. Throws on failure.
void attach(const llama_model &                                                          model,
            llama_model_loader &                                                         loader,
            std::vector<std::pair<ggml_context *, std::vector<ggml_backend_buffer_t>>> & to_load);

// Lives for one graph's computation, on the thread that starts it.
class step {
  public:
    step(const llama_model & model, bool generates_every_token);
    ~step();

    // False if even the rest of the graph would not be safe to compute.
    bool can_run() const;

    // Once the graph has been queued. Returns false if its output must not be used.
    bool finish();

  private:
    std::shared_ptr<model_cache> cache;
    std::unique_ptr<session>     current;
    bool                         generated;
};

// As a layer's graph begins, for FRONT rolling. `input` is all that earlier layers leave for it.
void roll_to_layer(const llm_graph_context & graph, const llama_model & model, ggml_tensor * input, int block);

// The scheduler's copy callback, for host weights that a device needs. Returns false if `weights` is not the cache's.
bool copy_to_device(ggml_backend_t      backend,
                    const ggml_tensor * weights,
                    ggml_tensor *       copy,
                    ggml_cgraph *       graph,
                    const llama_model & model);

}  // namespace expert_cache
