#include "load/model-load.h"

#include "base/backends.h"
#include "base/library.h"
#include "base/logging.h"
#include "device/front-banks.h"
#include "link/remote.h"
#include "load/accelerators.h"
#include "load/buffer.h"
#include "load/expert-major.h"
#include "load/worker-buffer.h"
#include "src/llama-model-loader.h"
#include "src/llama-model.h"

#include <fcntl.h>

#include <algorithm>
#include <deque>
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

// Empty unless the group is a worker's.
std::vector<ggml_tensor *> experts_on_worker(const model_load::pending_group & group) {
    const auto & [context, buffers] = group;
    if (buffers.empty() || !is_worker_buffer_type(ggml_backend_buffer_get_type(buffers[0]))) {
        return {};
    }
    std::vector<ggml_tensor *> experts;
    for (ggml_tensor * tensor : tensors_in(context)) {
        if (expert_engine_is_experts(tensor)) {
            experts.push_back(tensor);
        }
    }
    return experts;
}

bool has_experts_on_worker(const model_load::pending_group & group) {
    return !experts_on_worker(group).empty();
}

expert_engine_share share_of(std::vector<ggml_tensor *> & experts) {
    const ggml_tensor * first = experts.front();

    expert_engine_share share = {};
    share.address             = address_of(first);
    share.experts             = experts.data();
    share.expert_count        = experts.size();
    share.dense_address       = reinterpret_cast<uintptr_t>(ggml_backend_buffer_get_base(first->buffer));
    share.dense_bytes         = reinterpret_cast<uintptr_t>(first->data) - share.dense_address;
    return share;
}

// The loader passes over a tensor that is not in its list.
void keep_off_the_network(llama_model_loader & loader, const model_load::pending_group & group) {
    for (const ggml_tensor * tensor : experts_on_worker(group)) {
        loader.weights_map.erase(tensor->name);
        loader.size_done += ggml_nbytes(tensor);
    }
}

// The loader finishes its progress report, and its last steps, only once it has counted every byte.
void count_as_loaded(llama_model_loader & loader, ggml_context * context) {
    for (const ggml_tensor * tensor : tensors_in(context)) {
        loader.size_done += ggml_nbytes(tensor);
    }
}

bool holds_tables(const model_load::pending_group & group, const llama_model_loader & loader) {
    return !group.second.empty() && loader.lazy.has(ggml_get_first_tensor(group.first));
}

uint64_t table_bytes_in(const model_load::pending_groups & groups, const llama_model_loader & loader) {
    uint64_t bytes = 0;
    for (const model_load::pending_group & group : groups) {
        for (ggml_backend_buffer_t buffer : group.second) {
            bytes += holds_tables(group, loader) ? ggml_backend_buffer_get_size(buffer) : 0;
        }
    }
    return bytes;
}

void keep_resident(const model_load::pending_group & group) {
    for (ggml_backend_buffer_t buffer : group.second) {
        if (is_in_ram(ggml_backend_buffer_get_type(buffer))) {
            expert_engine_keep_resident(ggml_backend_buffer_get_base(buffer), ggml_backend_buffer_get_size(buffer));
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
    unpacked_names.clear();
    paths.emplace_back(path);
}

std::vector<expert_engine_file> model_load::files_of(const llama_model_loader & loader) const {
    std::vector<expert_engine_file> files;
    for (size_t index = 0; index < loader.files.size(); ++index) {
        files.push_back({ paths[index].c_str(), loader.files[index]->file_id() });
    }
    return files;
}

void model_load::unpack(llama_model_loader & loader) {
    unpacked_names = split_packed_experts(loader, files_of(loader));
}

void model_load::begin(const llama_model & model, llama_model_loader & loader) {
    caching       = false;
    rolled_blocks = 0;
    rolled_names.clear();
    workers.clear();
    if (!is_target()) {
        return;
    }
    check(expert_engine_check_flags(model.arch_name().c_str(), !model.devices.empty()), "expert cache: ");
    expert_engine_warn_of_idle_flags();
    caching = model.hparams.n_expert > 0 || !unpacked_names.empty();
    if (!caching) {
        return;
    }
    // Every token needs the dense weights. In a mapping they could be paged out, or change with the file.
    loader.use_mmap = false;
    find_workers(model);

    // --fit only measures, and is shown the FRONT tensors as if they stayed on their device. Those of MTP blocks, which
    // come after n_layer(), do stay there.
    if (options().rolls_front && !loader.no_alloc) {
        rolled_blocks = model.hparams.n_layer();
    }
}

void model_load::find_workers(const llama_model & model) {
    std::vector<const char *> addresses;
    for (const llama_device & device : model.devices) {
        const char * address = address_of(device.dev);
        if (address == nullptr) {
            continue;
        }
        bool is_worker = false;
        check(expert_engine_greet(address, &is_worker), "expert cache: ");
        if (is_worker) {
            workers.insert(device.dev);
        }
        addresses.push_back(address);
    }
    check(expert_engine_watch_devices(addresses.data(), addresses.size()));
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
    ggml_backend_dev_t device = ggml_backend_buft_get_device(chosen);
    if (workers.count(device) > 0) {
        return worker_buffer_type(device);
    }
    // Only the cache can read packed experts, so it takes them wherever they were to be placed.
    const bool is_packed = unpacked_names.count(ggml_get_name(tensor)) > 0;
    const bool is_cached = is_packed || (expert_engine_is_experts(tensor) && is_in_ram(chosen));
    return is_cached ? buffer_type() : chosen;
}

bool model_load::is_rolled(const pending_group & group) const {
    const ggml_tensor * first = ggml_get_first_tensor(group.first);
    return first != nullptr && rolled_names.count(first->name) > 0;
}

std::shared_ptr<model_cache> model_load::open_cache(const llama_model &        model,
                                                    const llama_model_loader & loader,
                                                    const pending_groups &     groups) const {
    std::vector<ggml_tensor *>             experts;
    std::deque<std::vector<ggml_tensor *>> experts_by_worker;
    std::vector<expert_engine_share>       shares;
    for (const pending_group & group : groups) {
        if (holds_experts(group)) {
            experts = tensors_in(group.first);
            refuse_accelerators(experts);
        } else if (has_experts_on_worker(group)) {
            shares.push_back(share_of(experts_by_worker.emplace_back(experts_on_worker(group))));
        }
    }
    const std::vector<expert_engine_file> files = files_of(loader);
    std::vector<uint32_t>                 top_k_by_block;
    for (size_t block = 0; block < model.layers.size(); ++block) {
        top_k_by_block.push_back(model.hparams.n_expert_used(block));
    }
    expert_engine_load load = {};
    load.files              = files.data();
    load.file_count         = files.size();
    load.experts            = experts.data();
    load.expert_count       = experts.size();
    load.shares             = shares.data();
    load.share_count        = shares.size();
    load.top_k_by_block     = top_k_by_block.data();
    load.block_count        = top_k_by_block.size();
    load.table_bytes        = table_bytes_in(groups, loader);
    load.gating             = model.hparams.expert_gating_func;
    load.checks_tensors     = loader.check_tensors;
    return model_cache::open(model, load);
}

void model_load::attach(const llama_model & model, llama_model_loader & loader, pending_groups & to_load) const {
    const bool has_experts = std::any_of(to_load.begin(), to_load.end(), holds_experts);
    if (options().rolls_front && (!has_experts || rolled_names.empty())) {
        throw std::runtime_error(
            "expert cache: --expert-cache-roll needs layers that are on a device, with their experts in host memory "
            "(see -ngl and --cpu-moe)");
    }
    if (!caching) {
        log_warning("nothing to do, as this is a dense model with no experts");
        return;
    }
    if (!has_experts && std::none_of(to_load.begin(), to_load.end(), has_experts_on_worker)) {
        log_info("every expert is on a device, so the cache steps aside");
        expert_engine_watch_devices(nullptr, 0);
        return;
    }

    const std::shared_ptr<model_cache> cache = open_cache(model, loader, to_load);

    pending_groups left_to_loader;
    for (const pending_group & group : to_load) {
        ggml_context * context = group.first;
        if (holds_experts(group)) {
            count_as_loaded(loader, context);
        } else if (is_rolled(group)) {
            cache->fronts.push_back(std::make_unique<front>(tensors_in(context), loader));
            count_as_loaded(loader, context);
        } else {
            if (!holds_tables(group, loader)) {
                keep_resident(group);
            }
            keep_off_the_network(loader, group);
            left_to_loader.push_back(group);
        }
    }
    to_load = std::move(left_to_loader);
    turn_off_read_ahead(loader);
}

}  // namespace expert_cache
