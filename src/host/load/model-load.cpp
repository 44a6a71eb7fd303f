#include "load/model-load.h"

#include "base/backends.h"
#include "base/library.h"
#include "base/logging.h"
#include "base/settings.h"
#include "device/front-banks.h"
#include "load/buffer.h"
#include "load/flag-rules.h"
#include "src/llama-model-loader.h"
#include "src/llama-model.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <stdexcept>

namespace expert_cache {
namespace {

std::vector<ggml_tensor *> tensors_in(ggml_context * context) {
    std::vector<ggml_tensor *> tensors;
    for (ggml_tensor * each = ggml_get_first_tensor(context); each != nullptr;
         each               = ggml_get_next_tensor(context, each)) {
        tensors.push_back(each);
    }
    return tensors;
}

bool holds_experts(const model_load::pending_group & group) {
    const auto & [context, buffers] = group;
    return !buffers.empty() && ggml_backend_buffer_get_type(buffers[0]) == buffer_type();
}

// The loader finishes its progress report, and its last steps, only once it has counted every byte.
void count_as_loaded(llama_model_loader & loader, ggml_context * context) {
    for (const ggml_tensor * tensor : tensors_in(context)) {
        loader.size_done += ggml_nbytes(tensor);
    }
}

// The library opens the files again by name, and must have got the ones whose headers the loader read.
void check_not_replaced([[maybe_unused]] const llama_model_loader &       loader,
                        [[maybe_unused]] const std::vector<std::string> & paths) {
#ifndef _WIN32
    for (size_t i = 0; i < loader.files.size(); ++i) {
        struct stat opened        = {};
        struct stat named         = {};
        const int   opened_status = fstat(loader.files[i]->file_id(), &opened);
        const int   named_status  = stat(paths[i].c_str(), &named);
        if (opened_status != 0 || named_status != 0 || opened.st_ino != named.st_ino) {
            throw std::runtime_error(paths[i] + " was replaced while it was loading");
        }
    }
#endif
}

// Asks for huge pages under the buffer, and that it is never paged out.
void keep_resident(ggml_backend_buffer_t buffer) {
    make_room(ggml_backend_buffer_get_size(buffer));
    const bool is_locked =
        expert_arena_keep_resident(ggml_backend_buffer_get_base(buffer), ggml_backend_buffer_get_size(buffer)) != 0;
    if (!is_locked) {
        log_info("dense weights are not locked in RAM, so they could be swapped out; raise `ulimit -l` to lock them");
    }
}

// For a group that the loader will load as usual: dense weights, or lookup tables.
void note_uncached(model_cache & cache, const llama_model_loader & loader, const model_load::pending_group & group) {
    const auto & [context, buffers] = group;
    for (ggml_backend_buffer_t buffer : buffers) {
        if (loader.lazy.has(ggml_get_first_tensor(context))) {
            cache.table_bytes += ggml_backend_buffer_get_size(buffer);
        } else if (is_in_ram(ggml_backend_buffer_get_type(buffer))) {
            keep_resident(buffer);
        }
    }
}

// Read-ahead past each dense tensor would pull experts into the page cache.
void turn_off_read_ahead([[maybe_unused]] const llama_model_loader & loader) {
#ifdef __linux__
    for (const auto & file : loader.files) {
        posix_fadvise(file->file_id(), 0, 0, POSIX_FADV_RANDOM);
    }
#endif
}

}  // namespace

void model_load::note_file(size_t index, const char * path) {
    // Index 0 starts another load.
    paths.resize(index);
    paths.emplace_back(path);
}

void model_load::begin(const llama_model & model, llama_model_loader & loader) {
    experts       = {};
    caching       = false;
    rolled_blocks = 0;
    rolled_names.clear();
    if (!is_target()) {
        return;
    }
    check_flag_rules(model);
    caching = model.hparams.n_expert > 0 || !packed_strides.empty();
    if (!caching) {
        return;
    }
    // Every token needs the dense weights. In a mapping they could be paged out, or change with the file.
    loader.use_mmap = false;

    // --fit only measures, and is shown the FRONT tensors as if they stayed on their device. Those of MTP blocks, which
    // come after n_layer(), do stay there.
    if (options().roll && !loader.no_alloc) {
        rolled_blocks = model.hparams.n_layer();
    }
}

ggml_backend_buffer_type_t model_load::claim(ggml_backend_buffer_type_t chosen,
                                             ggml_op                    op,
                                             const LLM_TN_IMPL &        name,
                                             const ggml_tensor *        tensor) {
    if (!caching) {
        return chosen;
    }
    const bool is_in_rolled_block = name.bid >= 0 && name.bid < rolled_blocks;
    if (is_in_rolled_block && op != GGML_OP_MUL_MAT_ID && can_roll(name, chosen)) {
        rolled_names.insert(ggml_get_name(tensor));
        return rolling_buffer_type(chosen);
    }
    // Only the cache can read packed experts, so it takes them wherever they were to be placed.
    const bool is_packed = packed_strides.count(ggml_get_name(tensor)) > 0;
    const bool is_cached = is_packed || (is_expert_tensor(op, name, tensor) && is_in_ram(chosen));
    if (!is_cached) {
        return chosen;
    }
    experts.add(name, tensor);
    return buffer_type();
}

bool model_load::is_rolled(const pending_group & group) const {
    const ggml_tensor * first = ggml_get_first_tensor(group.first);
    return first != nullptr && rolled_names.count(first->name) > 0;
}

std::shared_ptr<model_cache> model_load::open_cache(const llama_model &        model,
                                                    const llama_model_loader & loader,
                                                    const pending_group &      group) const {
    const auto & [context, buffers]  = group;
    std::vector<cached_layer> layers = experts.layers(model, loader, context, packed_strides);
    try {
        auto cache = std::make_shared<model_cache>(model, paths, std::move(layers));
        bind_buffer(buffers[0], cache);
        check_not_replaced(loader, paths);
        if (loader.check_tensors) {
            cache->validate_experts();
        }
        return cache;
    } catch (const std::runtime_error & error) {
        throw std::runtime_error(std::string("expert cache: ") + error.what());
    }
}

void model_load::attach(const llama_model & model, llama_model_loader & loader, pending_groups & to_load) const {
    const auto expert_group = std::find_if(to_load.begin(), to_load.end(), holds_experts);
    const bool has_experts  = expert_group != to_load.end();
    if (options().roll && (!has_experts || rolled_names.empty())) {
        throw std::runtime_error(
            "expert cache: --expert-cache-roll needs layers that are on a device, with their experts in host memory "
            "(see -ngl and --cpu-moe)");
    }
    if (!has_experts) {
        const std::string reason =
            caching ? "no experts are in host memory (see --cpu-moe)" : "this is a dense model with no experts";
        log_warning("nothing to do, as " + reason);
        return;
    }

    const std::shared_ptr<model_cache> cache = open_cache(model, loader, *expert_group);

    pending_groups left_to_loader;
    for (const pending_group & group : to_load) {
        ggml_context * context = group.first;
        if (holds_experts(group)) {
            count_as_loaded(loader, context);
        } else if (is_rolled(group)) {
            cache->fronts.push_back(std::make_unique<front>(tensors_in(context), loader));
            count_as_loaded(loader, context);
        } else {
            note_uncached(*cache, loader, group);
            left_to_loader.push_back(group);
        }
    }
    to_load = std::move(left_to_loader);
    turn_off_read_ahead(loader);
}

}  // namespace expert_cache
