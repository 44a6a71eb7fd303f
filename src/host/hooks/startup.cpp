#include "hooks/startup.h"

#include "base/library.h"
#include "base/logging.h"
#include "base/settings.h"
#include "compute/fast-promise.h"
#include "load/ram-use.h"
#include "load/target.h"
#include "src/llama-context.h"
#include "src/llama-impl.h"

#include <algorithm>
#include <atomic>

namespace expert_cache {
namespace {

constexpr uint64_t mib = 1 << 20;

// Thread-local: common_init_from_params() lies between the server and start(), and has no parameter for this.
thread_local bool is_start_put_off = false;

// Global: it must outlive the model, since it is asked for while the server sleeps.
std::atomic<uint64_t> bytes_needed_to_wake{ 0 };

void log_room_for_conversations(const expert_arena * arena, const expert_arena_host_memory & asked) {
    uint64_t prompt_cache_bytes = 0;
    uint32_t checkpoints        = 0;
    check(expert_arena_host_limits(arena, 0, &prompt_cache_bytes, &checkpoints));
    if (prompt_cache_bytes < asked.prompt_cache_bytes || checkpoints < asked.checkpoints) {
        log_info(format("saved conversations come before experts, and there is memory for %d MiB in the prompt cache",
                        int(prompt_cache_bytes / mib)));
    }
}

std::string describe(const ram_use & use, uint64_t table_bytes) {
    const auto in_mib = [](uint64_t bytes) {
        return double(bytes) / mib;
    };
    std::string text = format("the host has %.0f MiB of dense weights and %.0f MiB of KV cache",
                              in_mib(use.weight_bytes - table_bytes), in_mib(use.kv_cache_bytes));
    if (table_bytes != 0) {
        text += format(", and %.0f MiB of lookup tables that stay on disk", in_mib(table_bytes));
    }
    return text;
}

uint64_t total_of(const ram_use & use) {
    return use.weight_bytes + use.kv_cache_bytes + use.compute_bytes;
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

void check_fasts_promise(const server_setup & server) {
    if (server.shifts_keys) {
        note_that_fast_may_vary("--context-shift and --cache-reuse rotate cached keys");
    }
    const std::string refusal = lasting_refusal_of_varying();
    if (!refusal.empty()) {
        throw std::runtime_error(refusal);
    }
}

void start_tiers(const llama_context * ctx, model_cache & cache, const server_setup & server) {
    const ram_use target  = ram_use_of(ctx);
    const ram_use encoder = ram_use_of_encoder(server.encoder_usage, server.encoder_path);
    ram_use       draft   = ram_use_of(server.draft);
    if (server.draft != nullptr && llama_get_model(server.draft) == llama_get_model(ctx)) {
        draft.weight_bytes = 0;
    }
    expert_arena_host_memory host = {};
    host.size                     = sizeof(host);
    host.compute_bytes            = target.compute_bytes;
    host.companion_bytes          = draft.compute_bytes + encoder.compute_bytes;
    host.table_bytes              = cache.table_bytes;
    host.prompt_cache_bytes       = server.prompt_cache_mib < 0 ? UINT64_MAX : server.prompt_cache_mib * mib;
    host.checkpoints              = std::max(server.checkpoints, 0);
    host.checkpoint_bytes         = checkpoint_bytes_of(ctx) + checkpoint_bytes_of(server.draft);

    device_tier * tier = tier_of(ctx, cache);
    cache.reserve(host, tier);
    bytes_needed_to_wake =
        total_of(target) - cache.table_bytes + total_of(draft) + total_of(encoder) + cache.smallest_budget();
    cache.buffers.expect(target.compute_bytes, llama_n_ubatch(ctx), encoder.compute_bytes);
    const std::string summary = describe(target, cache.table_bytes);
    log_info(summary);

    const expert_arena * arena = cache.start();
    log_room_for_conversations(arena, host);
    const std::string objection = tier != nullptr ? tier->start(arena) : "";
    if (!objection.empty()) {
        throw std::runtime_error(objection);
    }
    if (options().memory_report) {
        print_report(summary + "\n" + cache.report(EXPERT_ARENA_REPORT_MEMORY));
    }
}

bool try_start(const llama_context * ctx, const server_setup & server) {
    const auto cache = cache_of(*llama_get_model(ctx));
    if (!cache) {
        return true;
    }
    try {
        check_fasts_promise(server);
        start_tiers(ctx, *cache, server);
        return true;
    } catch (const std::exception & error) {
        log_error(error.what());
        // A server ends its process if it fails to wake.
        return server.is_waking;
    }
}

}  // namespace

bool start(llama_context * ctx) {
    if (is_start_put_off) {
        return true;
    }
    return try_start(ctx, server_setup{});
}

late_start::late_start() {
    is_start_put_off = true;
}

late_start::~late_start() {
    is_start_put_off = false;
}

bool late_start::finish(llama_context * ctx, const server_setup & server) {
    return try_start(ctx, server);
}

void make_room_for_encoder() {
    if (const auto cache = target_cache()) {
        cache->buffers.before_encoding();
    }
}

std::string objection_to_cache_reuse() {
    return target_cache() ? refusal_of_varying("n_cache_reuse rotates cached keys") : "";
}

std::string obstacle_to_waking() {
    // A user who states the memory available does not believe the figure that this would go by.
    if (bytes_needed_to_wake == 0 || options().available_bytes != 0) {
        return "";
    }
    if (expert_arena_make_room(bytes_needed_to_wake) == EXPERT_ARENA_OK) {
        return "";
    }
    return format("Expert cache: the model cannot wake, even with the smallest arena: %s; %s",
                  expert_arena_last_error(), override_advice);
}

}  // namespace expert_cache
