// Which tensors are experts, and how they make up the library's layers.
#pragma once

#include "load/cached-layer.h"
#include "load/expert-major.h"

#include <map>
#include <string>
#include <tuple>

struct LLM_TN_IMPL;
struct llama_model;

namespace expert_cache {

// Whether this is a stack of matrices, one for each expert. `op` is what the loader expects to use it in.
bool is_expert_tensor(ggml_op op, const LLM_TN_IMPL & name, const ggml_tensor * tensor);

// A block can route more than one set of experts. They are listed in the order that a token meets them.
enum class expert_family { attention, feed_forward, chunk, other };

class expert_tensors {
  public:
    void add(const LLM_TN_IMPL & name, const ggml_tensor * tensor);

    // In the order that a token meets them. `tensors` is the context in which the model has made them.
    std::vector<cached_layer> layers(const llama_model &        model,
                                     const llama_model_loader & loader,
                                     ggml_context *             tensors,
                                     const expert_strides &     strides) const;

  private:
    struct layer_key {
        int           block;
        expert_family family;
        int64_t       experts;

        bool operator<(const layer_key & other) const {
            return std::tie(block, family, experts) < std::tie(other.block, other.family, other.experts);
        }
    };

    // Each layer's tensor names, by their order of use.
    std::map<layer_key, std::map<int, std::string>> names;
};

}  // namespace expert_cache
