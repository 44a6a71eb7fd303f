#include "load/model-cache.h"

#include "base/library.h"
#include "base/logging.h"
#include "base/settings.h"
#include "compute/active-session.h"
#include "compute/kernels.h"
#include "device/loss-watch.h"
#include "load/routers.h"

#include <algorithm>
#include <stdexcept>

namespace expert_cache {
namespace {

std::vector<const char *> c_strings(const std::vector<std::string> & texts) {
    std::vector<const char *> pointers;
    for (const std::string & text : texts) {
        pointers.push_back(text.c_str());
    }
    return pointers;
}

expert_arena_model * open_files(const std::vector<std::string> & paths, const std::vector<cached_layer> & layers) {
    const std::vector<const char *> c_paths = c_strings(paths);
    std::vector<expert_arena_layer> c_layers;
    for (const cached_layer & layer : layers) {
        expert_arena_layer & added = c_layers.emplace_back();
        added.size                 = sizeof(added);
        added.block                = layer.block;
        added.experts              = layer.experts;
        added.top_k                = layer.top_k;
        added.parts                = layer.parts.data();
        added.part_count           = layer.parts.size();
    }
    expert_arena_model_spec spec = {};
    spec.size                    = sizeof(spec);
    spec.paths                   = c_paths.data();
    spec.path_count              = c_paths.size();
    spec.layers                  = c_layers.data();
    spec.layer_count             = c_layers.size();
    spec.log                     = log_from_library;
    spec.flags                   = options().allow_holes ? EXPERT_ARENA_ALLOW_HOLES : EXPERT_ARENA_GGUF_FILES;

    expert_arena_model * files = nullptr;
    check(expert_arena_model_open(&spec, &files));
    return files;
}

const char * path_or_null(const std::string & path) {
    return path.empty() ? nullptr : path.c_str();
}

expert_arena_config config_from(const settings & chosen, const std::vector<const char *> & ssd_directories) {
    expert_arena_config config = {};
    config.size                = sizeof(config);
    config.policy              = chosen.l2_policy;
    config.stall_timeout_ms    = chosen.stall_timeout_ms;
    config.budget_bytes        = chosen.l2_bytes;
    config.trace_path          = path_or_null(chosen.trace_path);
    config.ssd_budget_bytes    = chosen.ssd_size.of_disks(chosen.ssd_directories);
    config.available_bytes     = chosen.available_bytes;
    config.park_timeout_ms     = chosen.park_timeout_ms;
    if (!ssd_directories.empty()) {
        config.ssd_directory            = ssd_directories.front();
        config.more_ssd_directories     = ssd_directories.data() + 1;
        config.more_ssd_directory_count = ssd_directories.size() - 1;
    }
    if (chosen.is_elastic()) {
        config.flags |= EXPERT_ARENA_ELASTIC;
    }
    if (!chosen.deferred_wait) {
        config.flags |= EXPERT_ARENA_NO_DEFERRED_WAIT;
    }
    if (!chosen.prefetch) {
        config.flags |= EXPERT_ARENA_NO_PREFETCH;
    }
    if (!chosen.has_l2) {
        config.flags |= EXPERT_ARENA_STAGING_ONLY;
    }
    if (chosen.has_l2 && chosen.warm_profile) {
        config.flags |= EXPERT_ARENA_WARM_PROFILE;
    }
    if (chosen.ssd_inclusive) {
        config.flags |= EXPERT_ARENA_SSD_INCLUSIVE;
    }
    return config;
}

}  // namespace

model_cache::model_cache(const llama_model &              owner,
                         const std::vector<std::string> & paths,
                         std::vector<cached_layer>        cached) :
    model(owner),
    layers(std::move(cached)) {
    log_info(version());
    host_memory.size = sizeof(host_memory);
    for (uint32_t layer = 0; layer < layers.size(); ++layer) {
        for (uint32_t part = 0; part < layers[layer].tensors.size(); ++part) {
            const ggml_tensor * weights = layers[layer].tensors[part];
            tensors[weights]            = { layer, part, verified_kernels(weights, weight_kind::experts) };
        }
    }
    files = open_files(paths, layers);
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

cached_tensor model_cache::locate(const ggml_tensor * weights) const {
    const auto found = tensors.find(weights);
    GGML_ASSERT(found != tensors.end() && "a view of cached experts cannot be computed");
    return found->second;
}

expert_stream & model_cache::current_stream() const {
    return active_stream();
}

bool model_cache::uses_kernel(uint32_t mode) const {
    for (const auto & [weights, tensor] : tensors) {
        if (tensor.kernels[mode] != baseline_kernel) {
            return true;
        }
    }
    return false;
}

uint64_t model_cache::smallest_budget() const {
    uint64_t smallest = 0;
    uint64_t full     = 0;
    check(expert_arena_model_budgets(files, &smallest, &full));
    return smallest;
}

expert_arena_status model_cache::check_files() const {
    return expert_arena_model_check(files);
}

void model_cache::validate_experts() {
    const auto is_valid = [](void * user, uint32_t layer, uint32_t part, const uint8_t * bytes,
                             size_t count) -> uint32_t {
        const ggml_tensor * weights = static_cast<const model_cache *>(user)->layers[layer].tensors[part];
        return ggml_validate_row_data(weights->type, bytes, count);
    };
    check(expert_arena_model_validate(files, is_valid, this));
}

void model_cache::reserve(const expert_arena_host_memory & host, const device_tier * tier) {
    std::lock_guard<std::mutex> lock(mutex);
    host_memory = host;
    if (tier != nullptr) {
        reserved_bytes  = tier->ring_bytes();
        l1_bytes_in_ram = tier->unified_bytes();
        will_be_pinned  = tier->pins_l2();
    }
}

const expert_arena * model_cache::start() {
    std::lock_guard<std::mutex> lock(mutex);
    if (arena == nullptr) {
        make_arena();
        watch_for_device_loss();
    }
    return arena;
}

const expert_arena * model_cache::started_arena() {
    std::lock_guard<std::mutex> lock(mutex);
    return arena;
}

void model_cache::make_arena() {
    const settings & chosen = options();
    if (chosen.prefetch && chosen.deferred_wait) {
        set_routers(model, layers, files);
    }
    const std::vector<const char *> ssd_directories = c_strings(chosen.ssd_directories);

    expert_arena_config config = config_from(chosen, ssd_directories);
    config.host_memory         = &host_memory;
    config.reserved_bytes      = reserved_bytes;
    if (!will_be_pinned) {
        config.flags |= EXPERT_ARENA_YIELD_TO_HOST;
    }
    // With unified memory, L1 and L2 are one pool, and share the budget for RAM.
    if (config.budget_bytes != 0 && l1_bytes_in_ram != 0) {
        log_info("L1 is in the machine's own RAM, so it counts against --expert-cache-l2-mib");
        config.budget_bytes -= std::min(l1_bytes_in_ram, config.budget_bytes - 1);
    }

    const expert_arena_status status = expert_arena_new(files, &config, &arena);
    const std::string         flag   = chosen.l2_bytes != 0 ? "--expert-cache-l2-mib: " : "";
    if (status == EXPERT_ARENA_OUT_OF_MEMORY) {
        throw memory_shortage(flag + expert_arena_last_error() + "; " + override_advice);
    }
    if (status == EXPERT_ARENA_BUDGET_TOO_SMALL) {
        throw std::runtime_error(flag + expert_arena_last_error());
    }
    check(status);
}

std::unique_ptr<session> model_cache::take_session() {
    // A tool that makes its context by itself has not started the cache, and a server may have woken without room
    // for it.
    const expert_arena * started = start();

    std::lock_guard<std::mutex> lock(mutex);
    if (!idle_sessions.empty()) {
        std::unique_ptr<session> taken = std::move(idle_sessions.back());
        idle_sessions.pop_back();
        return taken;
    }
    std::vector<uint32_t> experts_by_layer;
    for (const cached_layer & layer : layers) {
        experts_by_layer.push_back(layer.experts);
    }
    return std::make_unique<session>(started, std::move(experts_by_layer));
}

void model_cache::return_session(std::unique_ptr<session> used) {
    std::lock_guard<std::mutex> lock(mutex);
    idle_sessions.push_back(std::move(used));
}

void model_cache::attach(device_tier & tier) {
    std::lock_guard<std::mutex> lock(mutex);
    tiers.push_back(&tier);
}

void model_cache::detach(const device_tier & tier) {
    std::lock_guard<std::mutex> lock(mutex);
    tiers.erase(std::remove(tiers.begin(), tiers.end(), &tier), tiers.end());
}

device_tier * model_cache::tier_on(ggml_backend_t backend) {
    std::lock_guard<std::mutex> lock(mutex);
    for (device_tier * tier : tiers) {
        if (tier->uses(backend)) {
            return tier;
        }
    }
    return nullptr;
}

std::string model_cache::report(uint32_t kind) {
    std::lock_guard<std::mutex> lock(mutex);
    if (arena == nullptr) {
        return "";
    }
    const char *              text   = nullptr;
    const expert_arena_status status = expert_arena_report(arena, kind, &text);
    return status == EXPERT_ARENA_OK ? text : "";
}

}  // namespace expert_cache
