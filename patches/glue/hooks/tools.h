// What llama.cpp's tools call. With the cache off, every call here does nothing.
#pragma once

#include "llama.h"

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace expert_cache {

// The library's kernels keep its numbers, between these two.
constexpr uint32_t     baseline_kernel  = 0;
constexpr uint32_t     automatic_kernel = 3;
constexpr const char * kernel_names[]   = { "baseline", "hoisted", "vnni", "auto" };

// One set per process, as a process serves one target model.
struct settings {
    bool        enabled          = false;
    uint64_t    l2_bytes         = 0;  // 0 sizes it from the memory available
    uint32_t    l2_policy        = 0;
    uint32_t    kernel           = automatic_kernel;
    bool        control          = false;
    bool        deferred_wait    = true;
    bool        prefetch         = true;
    bool        warm_profile     = true;
    bool        memory_report    = false;
    bool        route_stats      = false;
    uint32_t    stall_timeout_ms = 0;
    std::string trace_path;

    std::string ssd_directory;
    uint64_t    ssd_bytes     = 0;  // 0 sizes it from the free space
    bool        ssd_inclusive = false;

    std::optional<uint64_t> l1_bytes;  // 0 sizes it from the device memory available
    uint32_t                l1_k       = 0;
    uint32_t                exchange_r = 0;
    uint32_t                elevator_p = 0;
    uint32_t                l1_policy  = 0;
    bool                    has_l2     = true;
    bool                    admit_cold = true;
    bool                    demote     = false;
    bool                    pin_l2     = true;
    bool                    prefill    = true;
    bool                    roll       = false;

    bool has_l1() const { return l1_k != 0 || l1_bytes; }

    // The flags that were given and mean nothing without --expert-cache.
    std::vector<std::string> dependent_flags;

    // libllama's own info messages are hidden by default, so a tool may lend its log.
    void (*log_info)(const char * line) = nullptr;
};

LLAMA_API settings & options();

// The library's build and both ABI versions. Throws if the library is too old for this host.
LLAMA_API std::string version();

// Throws std::invalid_argument, listing the names.
LLAMA_API uint32_t policy_from_name(const std::string & name);

// The mode that the next graph will use. It starts as the flag has it.
LLAMA_API std::atomic<uint32_t> & kernel_mode();

// Why a mode cannot be used, or "".
LLAMA_API std::string kernel_objection(uint32_t mode);

// Marks the model that gets the cache. Any other, such as a draft, loads as usual.
class LLAMA_API target_scope {
  public:
    explicit target_scope(const std::vector<std::string> & paths);
    ~target_scope();
};

// Marks a decode whose output is thrown away. Its experts count as zero, so that start-up reads none.
class LLAMA_API rehearsal_scope {
  public:
    rehearsal_scope();
    ~rehearsal_scope();
};

// Sizes the arena and takes its memory. Logs why, if it cannot.
LLAMA_API bool start(llama_context * ctx);

// Puts start() off while a server loads its other models, so that the sizing sees them.
class LLAMA_API late_start {
  public:
    late_start();
    ~late_start();

    // Lowers the prompt cache's limit, if the arena is sized automatically and both would not fit.
    bool finish(llama_context * ctx, int32_t & prompt_cache_mib);
};

// Why the last decode failed, ready to append to a message, or "" if the cache was not the cause.
LLAMA_API std::string last_failure();

// Whether a device has gone, so that nothing computed since can be trusted. It is then the last failure.
LLAMA_API bool has_lost_device();

// Whether any decode has failed because of the cache.
LLAMA_API bool has_failed();

// "" while no arena is running.
LLAMA_API std::string json_report();
LLAMA_API std::string map_report();
LLAMA_API std::string prometheus_report();

}  // namespace expert_cache
