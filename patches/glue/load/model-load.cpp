// Chooses the tensors that the cache serves, and tells the library where they lie.

#include "device/front.h"
#include "hooks/call-sites.h"
#include "load/buffer.h"
#include "load/expert-major.h"
#include "load/flag-rules.h"
#include "load/model-cache.h"
#include "src/llama-impl.h"
#include "src/llama-model-loader.h"
#include "src/llama-model.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <optional>

namespace expert_cache {
namespace {

// A block can route more than one set of experts. They are listed in the order that a token meets them.
enum class family { attention, feed_forward, chunk, other };

struct role {
    family kind;
    int    order;  // of use, within the family
};

role role_of(llm_tensor tensor) {
    switch (tensor) {
        case LLM_TENSOR_ATTN_V_EXPS:
            return { family::attention, 0 };
        case LLM_TENSOR_FFN_GATE_UP_EXPS:
            return { family::feed_forward, 0 };
        case LLM_TENSOR_FFN_GATE_EXPS:
            return { family::feed_forward, 1 };
        case LLM_TENSOR_FFN_UP_EXPS:
            return { family::feed_forward, 2 };
        case LLM_TENSOR_FFN_DOWN_EXPS:
            return { family::feed_forward, 3 };
        case LLM_TENSOR_FFN_GATE_CHEXPS:
            return { family::chunk, 1 };
        case LLM_TENSOR_FFN_UP_CHEXPS:
            return { family::chunk, 2 };
        case LLM_TENSOR_FFN_DOWN_CHEXPS:
            return { family::chunk, 3 };
        default:
            return { family::other, int(tensor) };
    }
}

// A smaller table costs less to keep than its page faults do. On Windows, a mapping would serialise the reads of experts.
#ifdef _WIN32
constexpr size_t large_table_bytes = size_t(4) << 30;
#else
constexpr size_t large_table_bytes = size_t(128) << 20;
#endif

struct load {
    std::string                                                            target;
    std::vector<std::string>                                               paths;
    bool                                                                   claiming      = false;
    int                                                                    rolled_blocks = 0;
    // By name, for the tensors of an expert-major file.
    std::map<std::string, size_t>                                          strides;
    // Tensor names by block, family and expert count, then by order of use.
    std::map<std::tuple<int, family, int64_t>, std::map<int, std::string>> claimed;

    bool is_target() const { return !paths.empty() && paths[0] == target; }
};

thread_local std::optional<load> loading;

bool is_in_host_memory(ggml_backend_buffer_type_t type) {
    ggml_backend_dev_t device = ggml_backend_buft_get_device(type);
    return ggml_backend_buft_is_host(type) ||
           (device != nullptr && ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU);
}

// The library opens the files again by name, and must have got the ones whose headers the loader read.
void check_not_replaced([[maybe_unused]] const llama_model_loader & loader) {
#ifndef _WIN32
    for (size_t i = 0; i < loader.files.size(); ++i) {
        struct stat opened = {};
        struct stat named  = {};
        if (fstat(loader.files[i]->file_id(), &opened) != 0 || stat(loading->paths[i].c_str(), &named) != 0 ||
            opened.st_ino != named.st_ino) {
            throw std::runtime_error("expert cache: " + loading->paths[i] + " was replaced while it was loading");
        }
    }
#endif
}

std::vector<cached_layer> claimed_layers(const llama_model &        model,
                                         const llama_model_loader & loader,
                                         ggml_context *             tensors) {
    std::vector<cached_layer> layers;
    for (const auto & [key, names] : loading->claimed) {
        const auto & [block, kind, experts] = key;
        cached_layer & layer                = layers.emplace_back();
        layer.block                         = block;
        layer.experts                       = experts;
        layer.top_k                         = std::clamp<int64_t>(model.hparams.n_expert_used(block), 1, experts);
        layer.is_feed_forward               = kind == family::feed_forward;
        for (const auto & [order, name] : names) {
            const auto &        weight = loader.require_weight(name.c_str());
            const ggml_tensor * tensor = ggml_get_tensor(tensors, name.c_str());
            const auto          packed = loading->strides.find(name);
            const size_t        stride = packed != loading->strides.end() ? packed->second : tensor->nb[2];
            layer.tensors.push_back(tensor);
            layer.parts.push_back({ sizeof(expert_arena_part), weight.idx, weight.offs, stride, tensor->nb[2] });
        }
    }
    return layers;
}

}  // namespace

target_scope::target_scope(const std::vector<std::string> & paths) {
    warn_of_missing_cuda();
    if (options().enabled && !paths.empty()) {
        loading.emplace().target = paths[0];
    } else if (!options().enabled) {
        for (const std::string & flag : options().dependent_flags) {
            LLAMA_LOG_WARN("expert cache: %s has no effect without --expert-cache\n", flag.c_str());
        }
    }
}

target_scope::~target_scope() {
    loading.reset();
}

void note_file(size_t index, const char * path) {
    if (loading) {
        loading->paths.resize(index);
        loading->paths.emplace_back(path);
    }
}

void unpack_expert_major(llama_model_loader & loader) {
    std::map<std::string, size_t> strides = split_packed_experts(loader);
    if (loading && loading->is_target()) {
        loading->strides = std::move(strides);
    } else if (!strides.empty()) {
        throw std::runtime_error(
            "this file is expert-major: it runs only as the main model, with --expert-cache. "
            "`expert-arena repack --undo IN OUT` writes a standard file");
    }
}

bool read_by_row(llama_model_loader & loader, const LLM_TN_IMPL & name, const ggml_tensor * tensor, int flags) {
    // Without an output matrix of its own, a model multiplies by all of its token embeddings.
    const bool is_table        = (flags & llama_model_loader::TENSOR_READ_LAZY) != 0 ||
                                 (name.str() == "token_embd.weight" && loader.get_weight("output.weight") != nullptr);
    const llama_lazy_mode mode = loader.lazy.mode;
    if (!loading || !loading->claiming || !is_table || (flags & llama_model_loader::TENSOR_DUPLICATED) != 0 ||
        mode == LLAMA_LAZY_MODE_OFF || (mode == LLAMA_LAZY_MODE_AUTO && ggml_nbytes(tensor) < large_table_bytes)) {
        return false;
    }
    loader.lazy.mode = LLAMA_LAZY_MODE_ON;
    const bool is_lazy =
        loader.lazy.add(name.str(), tensor, loader.no_alloc ? nullptr : &loader.require_weight(name.str().c_str()));
    loader.lazy.mode = mode;
    return is_lazy;
}

void begin_load(const llama_model & model, llama_model_loader & loader) {
    if (!loading) {
        return;
    }
    loading->claimed.clear();
    loading->claiming      = loading->is_target() && (model.hparams.n_expert > 0 || !loading->strides.empty());
    // --fit only measures, and is shown the FRONT tensors as if they stayed on their device. MTP layers do stay there.
    loading->rolled_blocks = loading->claiming && options().roll && !loader.no_alloc ? model.hparams.n_layer() : 0;
    if (loading->is_target()) {
        check_rules(model);
    }
    if (loading->claiming) {
        // Every token needs the dense weights. In a mapping they could be paged out, or change under us.
        loader.use_mmap = false;
    }
}

ggml_backend_buffer_type_t claim(ggml_backend_buffer_type_t chosen,
                                 ggml_op                    op,
                                 const LLM_TN_IMPL &        name,
                                 const ggml_tensor *        tensor) {
    if (loading && name.bid >= 0 && name.bid < loading->rolled_blocks && op != GGML_OP_MUL_MAT_ID) {
        return claim_front(chosen, name);
    }
    // Per-expert scales carry their tensor's op too, but are small and are read by other ops.
    const bool is_matrix = name.suffix == nullptr || std::strcmp(name.suffix, "weight") == 0;
    // Only the cache can read packed experts, so they stay in host memory whatever the placement says.
    const bool is_packed = loading && loading->strides.count(ggml_get_name(tensor)) > 0;
    if (!is_packed && (!loading || !loading->claiming || op != GGML_OP_MUL_MAT_ID || !is_matrix || tensor->ne[3] != 1 ||
                       !is_in_host_memory(chosen))) {
        return chosen;
    }
    const role place                                                       = role_of(name.tensor);
    loading->claimed[{ name.bid, place.kind, tensor->ne[2] }][place.order] = ggml_get_name(tensor);
    return buffer_type();
}

void attach(const llama_model &                                                          model,
            llama_model_loader &                                                         loader,
            std::vector<std::pair<ggml_context *, std::vector<ggml_backend_buffer_t>>> & to_load) {
    if (!loading || !loading->is_target()) {
        return;
    }
    const auto experts  = std::find_if(to_load.begin(), to_load.end(), [](const auto & entry) {
        return !entry.second.empty() && ggml_backend_buffer_get_type(entry.second[0]) == buffer_type();
    });
    const auto is_front = [](const auto & entry) {
        return front::owns(entry.first);
    };
    if (options().roll && (experts == to_load.end() || std::none_of(to_load.begin(), to_load.end(), is_front))) {
        throw std::runtime_error(
            "expert cache: --expert-cache-roll needs layers that are on a device, with their experts in host memory "
            "(see -ngl and --cpu-moe)");
    }
    if (experts == to_load.end()) {
        LLAMA_LOG_WARN("expert cache: nothing to do, as %s\n", loading->claiming ?
                                                                   "no experts are in host memory (see --cpu-moe)" :
                                                                   "this is a dense model with no experts");
        return;
    }
    if (loader.check_tensors) {
        LLAMA_LOG_WARN("expert cache: --check-tensors does not cover experts, which are not read at start\n");
    }

    const auto cache = model_cache::open(model, loading->paths, claimed_layers(model, loader, experts->first));
    bind_buffer(experts->second[0], cache);
    check_not_replaced(loader);
    const auto count_as_loaded = [&](auto entry) {
        for (ggml_tensor * tensor = ggml_get_first_tensor(entry->first); tensor;
             tensor               = ggml_get_next_tensor(entry->first, tensor)) {
            loader.size_done += ggml_nbytes(tensor);
        }
        return to_load.erase(entry);
    };
    count_as_loaded(experts);
    for (auto entry = to_load.begin();
         options().roll && (entry = std::find_if(entry, to_load.end(), is_front)) != to_load.end();) {
        cache->fronts.push_back(std::make_unique<front>(entry->first, loader));
        entry = count_as_loaded(entry);
    }

    for (const auto & [tensors, buffers] : to_load) {
        for (ggml_backend_buffer_t buffer : buffers) {
            if (loader.lazy.has(ggml_get_first_tensor(tensors))) {
                cache->table_bytes += ggml_backend_buffer_get_size(buffer);
            } else if (is_in_host_memory(ggml_backend_buffer_get_type(buffer))) {
                keep_resident(buffer);
            }
        }
    }
#ifdef __linux__
    // Read-ahead past each dense tensor would pull experts into the page cache.
    for (const auto & file : loader.files) {
        posix_fadvise(file->file_id(), 0, 0, POSIX_FADV_RANDOM);
    }
#endif
}

}  // namespace expert_cache
