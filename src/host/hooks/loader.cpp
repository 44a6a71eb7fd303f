#include "hooks/loader.h"

#include "base/failure-record.h"
#include "base/library.h"
#include "load/buffer.h"
#include "load/cuda-notice.h"
#include "load/expert-major.h"
#include "load/lookup-tables.h"
#include "load/model-load.h"

#include <atomic>
#include <optional>
#include <stdexcept>

namespace expert_cache {
namespace {

// Thread-local: the tool knows which model is the target, and llama_model_load_from_file() cannot be told.
thread_local std::optional<model_load> load;

// Global: a draft model is loaded after the target's scope has ended, and must not be repacked either.
std::atomic<bool> target_has_experts{ false };

}  // namespace

target_scope::target_scope(const std::vector<std::string> & paths) {
    warn_of_missing_cuda();
    if (!options().is_enabled) {
        expert_engine_warn_of_idle_flags();
    } else if (!paths.empty()) {
        load.emplace(paths[0]);
    }
}

target_scope::~target_scope() {
    load.reset();
}

void note_file(size_t index, const char * path) {
    if (load) {
        load->note_file(index, path);
    }
}

void unpack_expert_major(llama_model_loader & loader) {
    if (!has_packed_experts(loader)) {
        return;
    }
    if (!load || !load->is_target()) {
        throw std::runtime_error(
            "this file is expert-major: it runs only as the main model, with --expert-cache. "
            "`expert-arena repack --undo IN OUT` writes a standard file");
    }
    load->unpack(loader);
}

void begin_load(const llama_model & model, llama_model_loader & loader) {
    if (load) {
        load->begin(model, loader);
    }
    if (load && load->is_target()) {
        target_has_experts = load->is_caching();
    }
}

bool may_repack() {
    return !options().is_enabled || !target_has_experts;
}

bool read_by_row(llama_model_loader & loader, const LLM_TN_IMPL & name, const ggml_tensor * tensor, int flags) {
    if (!load || !load->is_caching()) {
        return false;
    }
    return leave_table_on_disk(loader, name, tensor, flags);
}

ggml_backend_buffer_type_t claim(ggml_backend_buffer_type_t chosen,
                                 ggml_op                    op,
                                 const LLM_TN_IMPL &        name,
                                 const ggml_tensor *        tensor) {
    if (!load) {
        return chosen;
    }
    return load->claim(chosen, op, name, tensor);
}

bool is_cache_buffer_type(ggml_backend_buffer_type_t type) {
    return type == buffer_type();
}

void attach(const llama_model & model, llama_model_loader & loader, model_load::pending_groups & to_load) {
    if (!load || !load->is_target()) {
        return;
    }
    try {
        load->attach(model, loader, to_load);
    } catch (const std::exception & error) {
        // A server that is loading the model again tells the request why it cannot.
        keep_failure(error.what());
        throw;
    }
}

void detach(const llama_model & model) {
    model_cache::close(model);
}

bool has_workers(const llama_model & model) {
    const auto cache = cache_of(model);
    return cache && !cache->workers.empty();
}

ggml_backend_buffer_type_t plain_buffer_type(ggml_backend_buffer_type_t type) {
    return is_cache_buffer_type(type) ? ggml_backend_cpu_buffer_type() : type;
}

}  // namespace expert_cache
