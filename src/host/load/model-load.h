// Follows llama.cpp's loader through the target's files: takes the tensors that the cache serves, then opens the cache.
#pragma once

#include "ggml-backend.h"
#include "load/model-cache.h"

#include <set>
#include <string>
#include <utility>
#include <vector>

struct LLM_TN_IMPL;
struct llama_model_loader;

namespace expert_cache {

// One of these sees several loads, since --fit measures the target and any draft first. hooks/loader.h describes the
// steps of each, in order.
class model_load {
  public:
    using pending_group  = std::pair<ggml_context *, std::vector<ggml_backend_buffer_t>>;
    using pending_groups = std::vector<pending_group>;

    explicit model_load(std::string first_file) : target_path(std::move(first_file)) {}

    void note_file(size_t index, const char * path);

    // Whether the files that the loader has opened are the target's.
    bool is_target() const { return !paths.empty() && paths[0] == target_path; }

    void unpack(llama_model_loader & loader);

    void begin(const llama_model & model, llama_model_loader & loader);

    // Whether this is the target, and has experts.
    bool is_caching() const { return caching; }

    ggml_backend_buffer_type_t claim(ggml_backend_buffer_type_t chosen,
                                     ggml_op                    op,
                                     const LLM_TN_IMPL &        name,
                                     const ggml_tensor *        tensor);

    void attach(const llama_model & model, llama_model_loader & loader, pending_groups & to_load) const;

  private:
    void                            find_workers(const llama_model & model);
    bool                            is_rolled(const pending_group & group) const;
    std::vector<expert_engine_file> files_of(const llama_model_loader & loader) const;
    std::shared_ptr<model_cache>    open_cache(const llama_model &        model,
                                               const llama_model_loader & loader,
                                               const pending_groups &     groups) const;

    const std::string            target_path;
    std::vector<std::string>     paths;
    std::set<std::string>        unpacked_names;
    bool                         caching       = false;
    int                          rolled_blocks = 0;
    std::set<std::string>        rolled_names;
    std::set<ggml_backend_dev_t> workers;
};

}  // namespace expert_cache
