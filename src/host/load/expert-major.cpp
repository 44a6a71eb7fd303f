#include "load/expert-major.h"

#include "base/library.h"
#include "src/llama-model-loader.h"

#include <algorithm>

namespace expert_cache {
namespace {

bool is_packed(const decltype(llama_model_loader::weights_map)::value_type & entry) {
    return expert_engine_is_packed(entry.first.c_str());
}

struct unpacking {
    llama_model_loader &  loader;
    std::set<std::string> names;
};

void add_part(void * user, const expert_engine_part * part) {
    auto & [loader, names] = *static_cast<unpacking *>(user);
    names.insert(part->name);
    loader.contexts.emplace_back(ggml_init({ ggml_tensor_overhead(), nullptr, true }));

    // A weight can be made only from a file's own list, or from another weight.
    auto weight = loader.weights_map.begin()->second;
    weight.idx  = part->file;
    weight.offs = part->offset;
    weight.tensor =
        ggml_new_tensor_3d(loader.contexts.back().get(), ggml_type(part->kind), part->width, part->rows, part->experts);
    ggml_set_name(weight.tensor, part->name);
    loader.weights_map.emplace(part->name, weight);
    loader.n_elements += ggml_nelements(weight.tensor);
}

}  // namespace

bool has_packed_experts(const llama_model_loader & loader) {
    return std::any_of(loader.weights_map.begin(), loader.weights_map.end(), is_packed);
}

std::set<std::string> split_packed_experts(llama_model_loader & loader, const std::vector<expert_engine_file> & files) {
    unpacking parts = { loader, {} };
    check(expert_engine_unpack(files.data(), files.size(), add_part, &parts));
    auto entry = loader.weights_map.begin();
    while (entry != loader.weights_map.end()) {
        if (is_packed(*entry)) {
            loader.n_elements -= ggml_nelements(entry->second.tensor);
            entry = loader.weights_map.erase(entry);
        } else {
            ++entry;
        }
    }
    return parts.names;
}

}  // namespace expert_cache
