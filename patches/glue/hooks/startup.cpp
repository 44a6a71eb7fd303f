#include "hooks/startup.h"

#include "base/backends.h"
#include "base/library.h"
#include "base/logging.h"
#include "base/settings.h"
#include "load/target.h"
#include "src/llama-context.h"
#include "src/llama-ext.h"
#include "src/llama-impl.h"

#include <algorithm>

namespace expert_cache {
namespace {

constexpr uint64_t mib = 1 << 20;

// When memory is short, the server's prompt cache gets one part in this many.
constexpr uint64_t prompt_cache_share = 16;

// Left to the page cache, for the rows of lookup tables that are in use.
constexpr uint64_t most_table_row_bytes = 64 * mib;

// Thread-local: common_init_from_params() lies between the server and start(), and has no parameter for this.
thread_local bool is_start_put_off = false;

// What the host has in RAM, besides experts.
struct ram_use {
    uint64_t dense_bytes    = 0;
    uint64_t kv_cache_bytes = 0;
    uint64_t compute_bytes  = 0;
    uint64_t table_bytes    = 0;  // mapped, and read by row
    uint64_t ring_bytes     = 0;  // for copies to and from L1
};

struct ram_split {
    uint64_t reserved_bytes;   // that the arena must leave free
    uint64_t table_row_bytes;  // of those
    int32_t  prompt_cache_mib;
};

// Weights and KV cache have been written, so the OS counts them as taken. The rest has not, and must be reserved.
// `prompt_cache_mib` is the server's limit: 0 for no prompt cache, and negative for no limit.
ram_split split_ram(const ram_use & use, uint64_t full_budget, int32_t prompt_cache_mib) {
    ram_split split        = {};
    split.table_row_bytes  = std::min(use.table_bytes, most_table_row_bytes);
    split.reserved_bytes   = use.compute_bytes + split.table_row_bytes + use.ring_bytes;
    split.prompt_cache_mib = prompt_cache_mib;

    const bool is_automatic = options().has_l2 && options().l2_bytes == 0;
    if (!is_automatic || prompt_cache_mib == 0) {
        return split;
    }
    uint64_t available = 0;
    check(expert_arena_available_memory(&available));
    const uint64_t spare     = available - std::min(available, split.reserved_bytes + full_budget);
    const int32_t  limit_mib = int32_t(std::max({ spare / 2, available / prompt_cache_share, mib }) / mib);
    if (prompt_cache_mib < 0 || prompt_cache_mib > limit_mib) {
        split.prompt_cache_mib = limit_mib;
    }
    split.reserved_bytes += split.prompt_cache_mib * mib;
    return split;
}

ram_use measure_ram_use(const llama_context * ctx, const model_cache & cache, const device_tier * tier) {
    ram_use  use;
    uint64_t weight_bytes = 0;
    for (const auto & [type, bytes] : llama_get_memory_breakdown(ctx)) {
        if (is_in_ram(type)) {
            weight_bytes += bytes.model;
            use.kv_cache_bytes += bytes.context;
            use.compute_bytes += bytes.compute;
        }
    }
    use.table_bytes = cache.table_bytes;
    use.dense_bytes = weight_bytes - cache.table_bytes;
    if (tier != nullptr) {
        use.ring_bytes = tier->ring_bytes();
    }
    return use;
}

double in_mib(uint64_t bytes) {
    return double(bytes) / mib;
}

std::string describe(const ram_use & use, const ram_split & split) {
    std::string text =
        format("the host has %.0f MiB of dense weights and %.0f MiB of KV cache, and reserves %.0f MiB for compute",
               in_mib(use.dense_bytes), in_mib(use.kv_cache_bytes), in_mib(use.compute_bytes));
    if (use.table_bytes != 0) {
        text += format(" and %.0f MiB for rows of %.0f MiB of lookup tables that stay on disk",
                       in_mib(split.table_row_bytes), in_mib(use.table_bytes));
    }
    return text;
}

// Null if the context has no L1.
device_tier * tier_of(const llama_context * ctx, model_cache & cache) {
    ggml_backend_sched_t scheduler = ctx->get_sched();
    for (int index = 0; index < ggml_backend_sched_get_n_backends(scheduler); ++index) {
        if (device_tier * tier = cache.tier_on(ggml_backend_sched_get_backend(scheduler, index))) {
            return tier;
        }
    }
    return nullptr;
}

void start_tiers(const llama_context * ctx, model_cache & cache, int32_t & prompt_cache_mib) {
    device_tier *   tier  = tier_of(ctx, cache);
    const ram_use   use   = measure_ram_use(ctx, cache, tier);
    const ram_split split = split_ram(use, cache.full_budget(), prompt_cache_mib);
    if (split.prompt_cache_mib != prompt_cache_mib) {
        prompt_cache_mib = split.prompt_cache_mib;
        log_info(format("the prompt cache is held to %d MiB; set --expert-cache-l2-mib to divide memory yourself",
                        prompt_cache_mib));
    }
    const std::string summary = describe(use, split);
    log_info(summary);

    const expert_arena * arena = cache.start(split.reserved_bytes);
    if (tier != nullptr) {
        check(tier->start(arena));
    }
    if (options().memory_report) {
        print_report(summary + "\n" + cache.report(EXPERT_ARENA_REPORT_MEMORY));
    }
}

bool try_start(const llama_context * ctx, int32_t & prompt_cache_mib) {
    const auto cache = cache_of(*llama_get_model(ctx));
    if (!cache) {
        return true;
    }
    try {
        start_tiers(ctx, *cache, prompt_cache_mib);
        return true;
    } catch (const std::exception & error) {
        log_error(error.what());
        return false;
    }
}

}  // namespace

bool start(llama_context * ctx) {
    if (is_start_put_off) {
        return true;
    }
    int32_t no_prompt_cache = 0;
    return try_start(ctx, no_prompt_cache);
}

late_start::late_start() {
    is_start_put_off = true;
}

late_start::~late_start() {
    is_start_put_off = false;
}

bool late_start::finish(llama_context * ctx, int32_t & prompt_cache_mib) {
    return try_start(ctx, prompt_cache_mib);
}

}  // namespace expert_cache
