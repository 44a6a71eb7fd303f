// What the flags have set.
#pragma once

#include "base/kernel-modes.h"
#include "base/typed.h"
#include "llama.h"

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace expert_cache {

struct settings {
    bool        enabled          = false;
    uint64_t    l2_bytes         = 0;  // 0 sizes it from the memory available
    uint32_t    l2_policy        = 0;
    uint32_t    kernel           = automatic_kernel;
    bool        allow_varying    = false;
    bool        allow_holes      = false;
    bool        control          = false;
    bool        deferred_wait    = true;
    bool        prefetch         = true;
    bool        one_pass         = true;
    bool        warm_profile     = true;
    bool        memory_report    = false;
    bool        route_stats      = false;
    uint32_t    stall_timeout_ms = 0;
    std::string trace_path;

    std::optional<bool> elastic;
    uint64_t            available_bytes = 0;  // 0 asks the OS

    std::vector<std::string> ssd_directories;

    typed_size ssd_size;
    bool       ssd_inclusive   = false;
    uint64_t   park_timeout_ms = 2000;  // supervisors allow five seconds for a stop

    std::string prompts_directory;
    typed_size  prompts_size;
    uint64_t    prompts_max_age_seconds = 0;  // 0 keeps them until they are evicted

    std::optional<typed_size> l1_size;
    uint32_t                  l1_k       = 0;
    uint32_t                  exchange_r = 0;
    uint32_t                  elevator_p = 0;
    uint32_t                  l1_policy  = 0;
    bool                      has_l2     = true;
    bool                      admit_cold = true;
    bool                      demote     = false;
    bool                      pin_l2     = true;
    bool                      prefill    = true;
    bool                      roll       = false;

    // What an automatic L1 leaves on each device. It is empty in a tool that does not measure that.
    std::map<ggml_backend_dev_t, uint64_t> device_reserves;

    // The flags that were given and mean nothing without --expert-cache.
    std::vector<std::string> dependent_flags;

    // libllama's own info messages are hidden by default, so a tool may supply its log.
    void (*log_info)(const char * line) = nullptr;

    bool has_l1() const { return l1_k != 0 || l1_size.has_value(); }

    bool has_automatic_l1() const { return l1_size.has_value() && l1_size->is_automatic(); }

    bool is_fast() const { return enabled && kernel == fast_kernel; }

    bool is_elastic() const;

    LLAMA_API bool was_given(const std::string & dependent_flag) const;
};

LLAMA_API settings & options();

}  // namespace expert_cache
