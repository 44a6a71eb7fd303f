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

// On the CPU alone, as Metal queues its work more slowly once it has such a callback.
void allow_sudden_stop(const llama_context * ctx) {
    ggml_backend_sched_t scheduler = ctx->get_sched();
    // The scheduler insists that its last back end is the CPU's.
    ggml_backend_t cpu = ggml_backend_sched_get_backend(scheduler, ggml_backend_sched_get_n_backends(scheduler) - 1);
    ggml_backend_reg_t registry = ggml_backend_dev_backend_reg(ggml_backend_get_device(cpu));
    void *             setter   = ggml_backend_reg_get_proc_address(registry, "ggml_backend_set_abort_callback");
    reinterpret_cast<ggml_backend_set_abort_callback_t>(setter)(
        cpu, [](void *) { return expert_engine_must_stop_now(); }, nullptr);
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

void start_workers(const llama_context * ctx, const model_cache & cache) {
    for (const std::string & address : cache.workers) {
        const expert_engine_ram_use ram = ram_use_on(address, ctx);
        check(expert_engine_start_worker(address.c_str(), &ram, llama_n_ubatch(ctx)));
    }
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
    start_workers(ctx, cache);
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
    allow_sudden_stop(ctx);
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

}  // namespace expert_cache
