#include "base/library.h"

#include "base/logging.h"
#include "ggml-backend.h"
#include "src/llama-impl.h"

#include <map>

#define EXPERT_CACHE_FUNCTION(name) { #name, reinterpret_cast<void *>(name) }

namespace expert_cache {
namespace {

void * find_function(const char * name) {
    const std::map<std::string, void *> linked = {
        EXPERT_CACHE_FUNCTION(ggml_backend_buffer_is_host),
        EXPERT_CACHE_FUNCTION(ggml_backend_dev_init),
        EXPERT_CACHE_FUNCTION(ggml_backend_free),
        EXPERT_CACHE_FUNCTION(ggml_backend_graph_compute),
        EXPERT_CACHE_FUNCTION(ggml_backend_reg_dev_get),
        EXPERT_CACHE_FUNCTION(ggml_backend_reg_get_proc_address),
        EXPERT_CACHE_FUNCTION(ggml_build_forward_expand),
        EXPERT_CACHE_FUNCTION(ggml_flash_attn_ext),
        EXPERT_CACHE_FUNCTION(ggml_flash_attn_ext_add_sinks),
        EXPERT_CACHE_FUNCTION(ggml_free),
        EXPERT_CACHE_FUNCTION(ggml_get_type_traits),
        EXPERT_CACHE_FUNCTION(ggml_glu),
        EXPERT_CACHE_FUNCTION(ggml_graph_n_nodes),
        EXPERT_CACHE_FUNCTION(ggml_graph_node),
        EXPERT_CACHE_FUNCTION(ggml_init),
        EXPERT_CACHE_FUNCTION(ggml_mul_mat),
        EXPERT_CACHE_FUNCTION(ggml_mul_mat_id),
        EXPERT_CACHE_FUNCTION(ggml_new_graph_custom),
        EXPERT_CACHE_FUNCTION(ggml_new_tensor_3d),
        EXPERT_CACHE_FUNCTION(ggml_op_name),
        EXPERT_CACHE_FUNCTION(ggml_quantize_chunk),
        EXPERT_CACHE_FUNCTION(ggml_swiglu_split),
        EXPERT_CACHE_FUNCTION(ggml_validate_row_data),
    };
    if (linked.count(name) > 0) {
        return linked.at(name);
    }
    if (name == std::string("expert_cache_rpc_exchange")) {
        ggml_backend_reg_t rpc = ggml_backend_reg_by_name("RPC");
        return rpc != nullptr ? ggml_backend_reg_get_proc_address(rpc, name) : nullptr;
    }
    // The rest are in the CPU variant that ggml has loaded.
    ggml_backend_reg_t cpu = ggml_backend_reg_by_name("CPU");
    if (cpu == nullptr || name == std::string("cpu_registry")) {
        return cpu;
    }
    return ggml_backend_reg_get_proc_address(cpu, name);
}

bool connect() {
    check(expert_engine_connect(EXPERT_CACHE_ENGINE_DIGEST, log_from_library, find_function));
    return true;
}

}  // namespace

void check(expert_arena_status status, const std::string & prefix) {
    if (status == EXPERT_ARENA_OUT_OF_MEMORY) {
        throw memory_shortage(prefix + expert_arena_last_error());
    }
    if (status != EXPERT_ARENA_OK) {
        throw std::runtime_error(prefix + expert_arena_last_error());
    }
}

expert_engine_options options() {
    [[maybe_unused]] static const bool is_connected = connect();
    return expert_engine_get_options();
}

std::string version() {
    return format("%s, library ABI %u, host ABI %d", expert_arena_build_id(), expert_arena_abi_version(),
                  EXPERT_ARENA_ABI_VERSION);
}

std::optional<cached_tensor> locate(const ggml_tensor * weights) {
    cached_tensor found = {};
    if (!expert_engine_locate(weights, &found.layer, &found.part)) {
        return std::nullopt;
    }
    return found;
}

}  // namespace expert_cache
