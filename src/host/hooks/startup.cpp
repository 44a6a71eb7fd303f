#include "hooks/startup.h"

#include "base/library.h"
#include "base/logging.h"
#include "load/model-cache.h"
#include "load/ram-use.h"
#include "src/llama-context.h"

namespace expert_cache {
namespace {

// Thread-local: common_init_from_params() lies between the server and start(), and has no parameter for this.
thread_local bool is_start_put_off = false;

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

expert_engine_host_use use_of(const llama_context * ctx, const server_setup & server, const device_tier * tier) {
    expert_engine_host_use host = {};
    host.target                 = ram_use_of(ctx);
    host.draft                  = ram_use_of(server.draft);
    host.checkpoint_bytes       = checkpoint_bytes_of(ctx) + checkpoint_bytes_of(server.draft);
    host.prompt_cache_mib       = server.prompt_cache_mib;
    host.checkpoints            = server.checkpoints;
    host.micro_batch_tokens     = llama_n_ubatch(ctx);
    add_encoder(host, server.encoder_usage, server.encoder_path);
    if (server.draft != nullptr && llama_get_model(server.draft) == llama_get_model(ctx)) {
        host.draft.weight_bytes = 0;
    }
    if (tier != nullptr) {
        host.ring_bytes       = tier->ring_bytes();
        host.unified_l1_bytes = tier->unified_bytes();
    }
    return host;
}

void start_tiers(const llama_context * ctx, model_cache & cache, const server_setup & server) {
    check(expert_engine_check_varying(nullptr));
    device_tier *                tier = tier_of(ctx, cache);
    const expert_engine_host_use host = use_of(ctx, server, tier);
    expert_engine_note_host(&host);

    const expert_arena * arena     = cache.start();
    const std::string    objection = tier != nullptr ? tier->start(arena) : "";
    if (!objection.empty()) {
        throw std::runtime_error(objection);
    }
    expert_engine_report_start();
}

}  // namespace

bool start(llama_context * ctx) {
    return is_start_put_off || start_after_others(ctx, server_setup{});
}

late_start::late_start() {
    is_start_put_off = true;
}

late_start::~late_start() {
    is_start_put_off = false;
}

bool start_after_others(llama_context * ctx, const server_setup & server) {
    const auto cache = cache_of(*llama_get_model(ctx));
    if (!cache) {
        return true;
    }
    try {
        start_tiers(ctx, *cache, server);
        return true;
    } catch (const std::exception & error) {
        log_error(error.what());
        return false;
    }
}

void make_room_for_encoder() {
    expert_engine_make_room_for_encoder();
}

std::string objection_to_cache_reuse(int32_t least_chunk) {
    if (least_chunk <= 0 || !target_cache()) {
        return "";
    }
    return objection_in(expert_engine_check_varying("n_cache_reuse rotates cached keys"));
}

std::unique_lock<std::mutex> make_room_to_wake(const std::function<bool()> & is_sleeping) {
    // Global: no request may take memory to see if it can while another is loading the model.
    static std::mutex            mutex;
    std::unique_lock<std::mutex> turn(mutex);
    if (is_sleeping() && expert_engine_make_room_to_wake() != EXPERT_ARENA_OK) {
        throw unavailable(std::string("Expert cache: ") + expert_arena_last_error());
    }
    return turn;
}

}  // namespace expert_cache
