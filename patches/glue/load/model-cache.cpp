#include "load/model-cache.h"

#include "compute/kernels.h"
#include "compute/session.h"
#include "device/front.h"
#include "device/tier.h"
#include "src/llama-context.h"
#include "src/llama-ext.h"
#include "src/llama-impl.h"

#include <algorithm>
#include <sstream>

namespace expert_cache {
namespace {

constexpr uint64_t mib = 1 << 20;

// When memory is short, the server's prompt cache gets one part in this many.
constexpr uint64_t prompt_cache_share = 16;

// Left to the page cache, for the rows of lookup tables that are in use.
constexpr uint64_t table_row_bytes = 64 * mib;

std::mutex                 target_mutex;
std::weak_ptr<model_cache> target;

thread_local bool start_is_late = false;

void forward_log(void *, uint32_t level, const char * message) {
    if (level == EXPERT_ARENA_LOG_WARNING) {
        LLAMA_LOG_WARN("expert cache: %s\n", message);
    } else {
        log_info(message);
    }
}

// A report that was asked for is shown at any verbosity.
void print_report(const std::string & text) {
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
        fprintf(stderr, "expert cache: %s\n", line.c_str());
    }
}

llama_memory_breakdown_data host_memory(const llama_context * ctx) {
    llama_memory_breakdown_data sum;
    for (const auto & [type, use] : llama_get_memory_breakdown(ctx)) {
        ggml_backend_dev_t device = ggml_backend_buft_get_device(type);
        if (ggml_backend_buft_is_host(type) ||
            (device != nullptr && ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU)) {
            sum.model += use.model;
            sum.context += use.context;
            sum.compute += use.compute;
        }
    }
    return sum;
}

// Weights and KV cache have been written, so the OS counts them as taken. Compute buffers and the prompt cache have not.
void start_after(llama_context * ctx, model_cache & cache, int32_t & prompt_cache_mib) {
    const llama_memory_breakdown_data host = host_memory(ctx);
    const uint64_t                    rows = std::min(cache.table_bytes, table_row_bytes);
    uint64_t reserved                      = host.compute + rows + (cache.tier != nullptr ? cache.tier->ring_bytes : 0);
    if (options().has_l2 && options().l2_bytes == 0 && prompt_cache_mib != 0) {
        uint64_t available = 0;
        check(expert_arena_available_memory(&available));
        const uint64_t spare = available - std::min(available, reserved + cache.full_budget());
        const auto     room  = int32_t(std::max({ spare / 2, available / prompt_cache_share, mib }) / mib);
        if (prompt_cache_mib < 0 || prompt_cache_mib > room) {
            prompt_cache_mib = room;
            log_info(format("the prompt cache is held to %d MiB; set --expert-cache-l2-mib to divide memory yourself",
                            room));
        }
        reserved += prompt_cache_mib * mib;
    }
    std::string sum =
        format("the host has %.0f MiB of dense weights and %.0f MiB of KV cache, and reserves %.0f MiB for compute",
               double(host.model - cache.table_bytes) / mib, double(host.context) / mib, double(host.compute) / mib);
    if (cache.table_bytes != 0) {
        sum += format(" and %.0f MiB for rows of %.0f MiB of lookup tables that stay on disk", double(rows) / mib,
                      double(cache.table_bytes) / mib);
    }
    log_info(sum);
    cache.start(reserved);
    if (options().memory_report) {
        print_report(sum + "\n" + cache.report(EXPERT_ARENA_REPORT_MEMORY));
    }
}

bool try_start(llama_context * ctx, int32_t & prompt_cache_mib) try {
    if (const auto cache = model_cache::of(*llama_get_model(ctx))) {
        start_after(ctx, *cache, prompt_cache_mib);
    }
    return true;
} catch (const std::exception & error) {
    LLAMA_LOG_ERROR("expert cache: %s\n", error.what());
    return false;
}

std::string target_report(uint32_t kind) {
    const auto cache = model_cache::current();
    return cache ? cache->report(kind) : "";
}

}  // namespace

settings & options() {
    static settings values;
    return values;
}

void check(expert_arena_status status) {
    if (status != EXPERT_ARENA_OK) {
        throw std::runtime_error(expert_arena_last_error());
    }
}

void log_info(const std::string & text) {
    const std::string line = "expert cache: " + text + "\n";
    if (options().log_info != nullptr) {
        options().log_info(line.c_str());
    } else {
        LLAMA_LOG_INFO("%s", line.c_str());
    }
}

void keep_resident(ggml_backend_buffer_t buffer) {
    if (expert_arena_keep_resident(ggml_backend_buffer_get_base(buffer), ggml_backend_buffer_get_size(buffer)) == 0) {
        log_info("dense weights are not locked in RAM, so they could be swapped out; raise `ulimit -l` to lock them");
    }
}

std::string version() {
    check(expert_arena_check_abi(EXPERT_ARENA_ABI_VERSION));
    return format("%s, library ABI %u, host ABI %d", expert_arena_build_id(), expert_arena_abi_version(),
                  EXPERT_ARENA_ABI_VERSION);
}

uint32_t policy_from_name(const std::string & name) {
    uint32_t policy = 0;
    if (expert_arena_policy_from_name(name.c_str(), &policy) != EXPERT_ARENA_OK) {
        throw std::invalid_argument(expert_arena_last_error());
    }
    return policy;
}

std::shared_ptr<model_cache> model_cache::open(const llama_model &               model,
                                               const std::vector<std::string> &  paths,
                                               const std::vector<cached_layer> & layers) try {
    auto                        cache = std::make_shared<model_cache>(model, paths, layers);
    std::lock_guard<std::mutex> lock(target_mutex);
    target = cache;
    return cache;
} catch (const std::runtime_error & error) {
    throw std::runtime_error(std::string("expert cache: ") + error.what());
}

std::shared_ptr<model_cache> model_cache::current() {
    std::lock_guard<std::mutex> lock(target_mutex);
    return target.lock();
}

std::shared_ptr<model_cache> model_cache::of(const llama_model & model) {
    auto cache = current();
    return cache && &cache->model == &model ? cache : nullptr;
}

model_cache::model_cache(const llama_model &               owner,
                         const std::vector<std::string> &  paths,
                         const std::vector<cached_layer> & cached) :
    model(owner),
    layers(cached) {
    log_info(version());
    std::vector<const char *> names;
    for (const std::string & path : paths) {
        names.push_back(path.c_str());
    }
    std::vector<expert_arena_layer> specs;
    for (const cached_layer & layer : layers) {
        for (size_t part = 0; part < layer.tensors.size(); ++part) {
            places[layer.tensors[part]] = { uint32_t(specs.size()), uint32_t(part),
                                            verified_kernels(layer.tensors[part]) };
        }
        specs.push_back({ sizeof(expert_arena_layer), layer.block, layer.experts, layer.top_k, layer.parts.data(),
                          layer.parts.size() });
    }
    const expert_arena_model_spec spec = { sizeof(spec), names.data(), names.size(), specs.data(),
                                           specs.size(), forward_log,  nullptr };
    check(expert_arena_model_open(&spec, &files));
}

model_cache::~model_cache() {
    if (options().route_stats) {
        print_report(report(EXPERT_ARENA_REPORT_ROUTES));
    }
    idle_sessions.clear();
    fronts.clear();
    expert_arena_free(arena);
    expert_arena_model_free(files);
}

place model_cache::locate(const ggml_tensor * weights) const {
    const auto found = places.find(weights);
    GGML_ASSERT(found != places.end() && "a view of cached experts cannot be computed");
    return found->second;
}

bool model_cache::uses_kernel(uint32_t mode) const {
    return std::any_of(places.begin(), places.end(),
                       [&](const auto & entry) { return entry.second.kernels[mode] != baseline_kernel; });
}

uint64_t model_cache::full_budget() const {
    uint64_t smallest = 0;
    uint64_t full     = 0;
    check(expert_arena_model_budgets(files, &smallest, &full));
    return full;
}

void model_cache::start(uint64_t reserved_bytes) {
    std::lock_guard<std::mutex> lock(mutex);
    if (arena == nullptr) {
        make_arena(reserved_bytes);
        watch_remote_devices();
    }
    if (tier != nullptr) {
        tier->start(arena);
    }
}

void model_cache::make_arena(uint64_t reserved_bytes) {
    const settings & chosen = options();
    if (chosen.prefetch && chosen.deferred_wait) {
        lend_routers(model, layers, files);
    }
    expert_arena_config config = {};
    config.size                = sizeof(config);
    config.policy              = chosen.l2_policy;
    config.flags               = (chosen.deferred_wait ? 0 : EXPERT_ARENA_NO_DEFERRED_WAIT) |
                                 (chosen.prefetch ? 0 : EXPERT_ARENA_NO_PREFETCH) |
                                 (!chosen.has_l2      ? EXPERT_ARENA_STAGING_ONLY :
                                  chosen.warm_profile ? EXPERT_ARENA_WARM_PROFILE :
                                                        0);
    config.stall_timeout_ms    = chosen.stall_timeout_ms;
    config.budget_bytes        = chosen.l2_bytes;
    config.reserved_bytes      = reserved_bytes;
    config.trace_path          = chosen.trace_path.empty() ? nullptr : chosen.trace_path.c_str();
    config.ssd_directory       = chosen.ssd_directory.empty() ? nullptr : chosen.ssd_directory.c_str();
    config.ssd_budget_bytes    = chosen.ssd_bytes;
    config.flags |= chosen.ssd_inclusive ? EXPERT_ARENA_SSD_INCLUSIVE : 0;
    const expert_arena_status status = expert_arena_new(files, &config, &arena);
    if (chosen.l2_bytes != 0 && (status == EXPERT_ARENA_BUDGET_TOO_SMALL || status == EXPERT_ARENA_OUT_OF_MEMORY)) {
        throw std::runtime_error(std::string("--expert-cache-l2-mib: ") + expert_arena_last_error());
    }
    check(status);
}

std::unique_ptr<session> model_cache::take_session() {
    start(0);
    std::lock_guard<std::mutex> lock(mutex);
    if (idle_sessions.empty()) {
        return std::make_unique<session>(*this, arena);
    }
    auto taken = std::move(idle_sessions.back());
    idle_sessions.pop_back();
    return taken;
}

void model_cache::return_session(std::unique_ptr<session> used) {
    std::lock_guard<std::mutex> lock(mutex);
    idle_sessions.push_back(std::move(used));
}

std::string model_cache::report(uint32_t kind) {
    std::lock_guard<std::mutex> lock(mutex);
    const char *                text = "";
    return arena != nullptr && expert_arena_report(arena, kind, &text) == EXPERT_ARENA_OK ? text : "";
}

bool start(llama_context * ctx) {
    int32_t no_prompt_cache = 0;
    return start_is_late || try_start(ctx, no_prompt_cache);
}

late_start::late_start() {
    start_is_late = true;
}

late_start::~late_start() {
    start_is_late = false;
}

bool late_start::finish(llama_context * ctx, int32_t & prompt_cache_mib) {
    return try_start(ctx, prompt_cache_mib);
}

std::string json_report() {
    return target_report(EXPERT_ARENA_REPORT_JSON);
}

std::string map_report() {
    return target_report(EXPERT_ARENA_REPORT_MAP);
}

std::string prometheus_report() {
    return target_report(EXPERT_ARENA_REPORT_PROMETHEUS);
}

}  // namespace expert_cache
