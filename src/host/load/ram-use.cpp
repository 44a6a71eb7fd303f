#include "load/ram-use.h"

#include "base/backends.h"
#include "link/remote.h"
#include "src/llama-ext.h"
#include "src/llama-kv-cache-iswa.h"
#include "src/llama-memory-hybrid-iswa.h"
#include "src/llama-memory-hybrid.h"

#include <filesystem>
#include <functional>

namespace expert_cache {
namespace {

uint64_t bytes_of(const llama_memory_i & memory) {
    uint64_t total = 0;
    for (const auto & [type, bytes] : memory.memory_breakdown()) {
        total += bytes;
    }
    return total;
}

expert_engine_ram_use use_in(const llama_context *                                   ctx,
                             const std::function<bool(ggml_backend_buffer_type_t)> & counts) {
    expert_engine_ram_use use = {};
    for (const auto & [type, bytes] : llama_get_memory_breakdown(ctx)) {
        if (counts(type)) {
            use.weight_bytes += bytes.model;
            use.kv_cache_bytes += bytes.context;
            use.compute_bytes += bytes.compute;
        }
    }
    return use;
}

}  // namespace

expert_engine_ram_use ram_use_of(const llama_context * ctx) {
    return ctx != nullptr ? use_in(ctx, is_in_ram) : expert_engine_ram_use{};
}

expert_engine_ram_use ram_use_on(const std::string & address, const llama_context * ctx) {
    return use_in(ctx, [&](ggml_backend_buffer_type_t type) {
        const char * its_address = address_of(ggml_backend_buft_get_device(type));
        return its_address != nullptr && its_address == address;
    });
}

void add_encoder(expert_engine_host_use &                     host,
                 const std::map<ggml_backend_dev_t, size_t> & usage,
                 const std::string &                          path) {
    for (const auto & [device, bytes] : usage) {
        if (is_cpu(device)) {
            host.encoder_bytes += bytes;
        }
    }
    std::error_code error;
    const uint64_t  file_bytes = std::filesystem::file_size(std::filesystem::u8path(path), error);

    const bool has_weights_in_ram = !error && usage.size() == 1;
    host.encoder_file_bytes       = has_weights_in_ram ? file_bytes : 0;
}

uint64_t checkpoint_bytes_of(const llama_context * ctx) {
    const llama_memory_i * memory = ctx != nullptr ? llama_get_memory(ctx) : nullptr;
    if (memory == nullptr) {
        return 0;
    }
    if (const auto * windowed = dynamic_cast<const llama_kv_cache_iswa *>(memory)) {
        return bytes_of(*windowed->get_swa());
    }
    if (const auto * hybrid = dynamic_cast<const llama_memory_hybrid *>(memory)) {
        return bytes_of(*hybrid->get_mem_recr());
    }
    if (const auto * both = dynamic_cast<const llama_memory_hybrid_iswa *>(memory)) {
        return bytes_of(*both->get_mem_recr()) + bytes_of(*both->get_mem_attn()->get_swa());
    }
    return bytes_of(*memory);
}

}  // namespace expert_cache
