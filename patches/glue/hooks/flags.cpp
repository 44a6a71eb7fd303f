#include "hooks/flags.h"

#include "arg.h"
#include "log.h"

#include <algorithm>
#include <charconv>

namespace expert_cache {
namespace {

constexpr uint64_t max_mib     = uint64_t(1) << 30;
constexpr uint64_t max_seconds = 86400;
constexpr uint64_t max_slots   = 1 << 20;

// The settings, for a flag that needs --expert-cache to mean anything.
settings & given(const char * flag) {
    std::vector<std::string> & seen = options().dependent_flags;
    if (std::find(seen.begin(), seen.end(), flag) == seen.end()) {
        seen.emplace_back(flag);
    }
    return options();
}

// The host's own integer flags would take "8GB" for 8.
uint64_t whole_number(const std::string & typed, uint64_t most, const char * unit, const char * otherwise = "") {
    const std::string text  = string_strip(typed);
    uint64_t          value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size() || value < 1 || value > most) {
        throw std::invalid_argument("expected a whole number of " + std::string(unit) + " from 1 to " +
                                    std::to_string(most) + otherwise + ", got \"" + typed + "\"");
    }
    return value;
}

// Zero for "auto".
uint64_t bytes_or_auto(const std::string & typed) {
    return string_strip(typed) == "auto" ? 0 : whole_number(typed, max_mib, "MiB", ", or auto") << 20;
}

bool is_word(const std::string & typed, const char * word, const char * otherwise) {
    const std::string text = string_strip(typed);
    if (text != word && text != otherwise) {
        throw std::invalid_argument("expected " + std::string(word) + " or " + otherwise + ", got \"" + typed + "\"");
    }
    return text == word;
}

uint32_t kernel_from_name(const std::string & name) {
    const auto found = std::find(std::begin(kernel_names), std::end(kernel_names), string_strip(name));
    if (found == std::end(kernel_names)) {
        throw std::invalid_argument("unknown kernel \"" + name + "\": expected one of auto, baseline, hoisted, vnni");
    }
    return found - std::begin(kernel_names);
}

}  // namespace

std::vector<common_arg> flags() {
    options().log_info = [](const char * line) {
        LOG_INF("%s", line);
    };
    using text = const std::string &;
    return {
        common_arg({ "--expert-cache" }, { "--no-expert-cache" },
                   "keep a MoE model's experts in a bounded cache and read the rest from disk as they are needed "
                   "(default: disabled)",
                   [](common_params &, bool on) { options().enabled = on; })
            .set_env("LLAMA_ARG_EXPERT_CACHE"),
        common_arg({ "--expert-cache-l2-mib" }, "N",
                   "hard budget for experts in RAM, in MiB, or 'auto' to size it from the memory available, or 0 for "
                   "none under an L1 (default: auto)",
                   [](common_params &, text value) {
                       given("--expert-cache-l2-mib").has_l2 = string_strip(value) != "0";
                       options().l2_bytes                    = options().has_l2 ? bytes_or_auto(value) : 0;
                   })
            .set_env("LLAMA_ARG_EXPERT_CACHE_L2_MIB"),
        common_arg(
            { "--expert-cache-l2-policy" }, "P",
            "which expert leaves RAM: reuse, lru, lfu, slfu (or cumulative-lfu), wtinylfu (or wtinylfu-w10-slru-p80) "
            "(default: reuse)",
            [](common_params &, text value) { given("--expert-cache-l2-policy").l2_policy = policy_from_name(value); })
            .set_env("LLAMA_ARG_EXPERT_CACHE_L2_POLICY"),
        common_arg({ "--expert-cache-l1-mib" }, "N",
                   "hard budget for experts in device memory, in MiB over all devices, or 'auto' for what is free "
                   "(default: no L1)",
                   [](common_params &, text value) { given("--expert-cache-l1-mib").l1_bytes = bytes_or_auto(value); })
            .set_env("LLAMA_ARG_EXPERT_CACHE_L1_MIB"),
        common_arg({ "--expert-cache-l1-k" }, "K",
                   "the same in slots: how many experts stay in device memory, at least top-k (default: no L1)",
                   [](common_params &, text value) {
                       given("--expert-cache-l1-k").l1_k = whole_number(value, max_slots, "slots");
                   })
            .set_env("LLAMA_ARG_EXPERT_CACHE_L1_K"),
        common_arg({ "--expert-cache-exchange-r" }, "R",
                   "device slots that experts pass through, for each shape of expert (default and least: 2 x top-k)",
                   [](common_params &, text value) {
                       given("--expert-cache-exchange-r").exchange_r = whole_number(value, max_slots, "slots");
                   })
            .set_env("LLAMA_ARG_EXPERT_CACHE_EXCHANGE_R"),
        common_arg({ "--expert-cache-elevator-p" }, "P",
                   "pinned host buffers for copies to and from the device (default and least: 2 x top-k)",
                   [](common_params &, text value) {
                       given("--expert-cache-elevator-p").elevator_p = whole_number(value, max_slots, "buffers");
                   })
            .set_env("LLAMA_ARG_EXPERT_CACHE_ELEVATOR_P"),
        common_arg(
            { "--expert-cache-l1-policy" }, "P",
            "which experts stay in device memory: the same policies as for L2 (default: reuse)",
            [](common_params &, text value) { given("--expert-cache-l1-policy").l1_policy = policy_from_name(value); })
            .set_env("LLAMA_ARG_EXPERT_CACHE_L1_POLICY"),
        common_arg(
            { "--admit-k-cold" }, "on|off", "whether an expert's first use may keep it in device memory (default: on)",
            [](common_params &, text value) { given("--admit-k-cold").admit_cold    = is_word(value, "on", "off"); })
            .set_env("LLAMA_ARG_ADMIT_K_COLD"),
        common_arg({ "--demote-k-hot" }, "on|off",
                   "move experts that leave device memory into RAM, so that the two hold different ones (default: off)",
                   [](common_params &, text value) { given("--demote-k-hot").demote = is_word(value, "on", "off"); })
            .set_env("LLAMA_ARG_DEMOTE_K_HOT"),
        common_arg({ "--expert-cache-prefill" }, { "--no-expert-cache-prefill" },
                   "with an L1, compute a prompt's experts on the device, from the union of each batch's routes "
                   "(default: enabled)",
                   [](common_params &, bool on) { given("--expert-cache-prefill").prefill = on; })
            .set_env("LLAMA_ARG_EXPERT_CACHE_PREFILL"),
        common_arg(
            { "--expert-cache-pin" }, { "--no-expert-cache-pin" },
            "with an L1 on CUDA, pin L2 so that experts go to the device without a copy in RAM (default: enabled)",
            [](common_params &, bool on) { given("--expert-cache-pin").pin_l2             = on; })
            .set_env("LLAMA_ARG_EXPERT_CACHE_PIN"),
        common_arg(
            { "--expert-cache-roll" }, "off|deepseek4",
            "keep DeepSeek4's attention-input weights in RAM, and pass them through two device banks (default: off)",
            [](common_params &, text value) { given("--expert-cache-roll").roll = is_word(value, "deepseek4", "off"); })
            .set_env("LLAMA_ARG_EXPERT_CACHE_ROLL"),
        common_arg({ "--expert-cache-ssd" }, "DIR",
                   "keep experts in DIR, on a disk that is faster than the model's, from one run to the next (default: "
                   "no SSD tier)",
                   [](common_params &, text value) {
                       if (value.empty()) {
                           throw std::invalid_argument("expected a directory");
                       }
                       given("--expert-cache-ssd").ssd_directory = value;
                   })
            .set_env("LLAMA_ARG_EXPERT_CACHE_SSD"),
        common_arg(
            { "--expert-cache-ssd-mib" }, "N",
            "hard cap on DIR, in MiB for all models and their metadata, or 'auto' to add half of the free space "
            "(default: auto)",
            [](common_params &, text value) { given("--expert-cache-ssd-mib").ssd_bytes = bytes_or_auto(value); })
            .set_env("LLAMA_ARG_EXPERT_CACHE_SSD_MIB"),
        common_arg({ "--expert-cache-ssd-mode" }, "exclusive|inclusive",
                   "whether experts go to the SSD as RAM evicts them, or as they are first read (default: exclusive)",
                   [](common_params &, text value) {
                       given("--expert-cache-ssd-mode").ssd_inclusive = !is_word(value, "exclusive", "inclusive");
                   })
            .set_env("LLAMA_ARG_EXPERT_CACHE_SSD_MODE"),
        common_arg({ "--expert-cache-control" }, { "--no-expert-cache-control" },
                   "let programs on this machine switch kernels, at /expert-cache/kernel (default: disabled)",
                   [](common_params &, bool on) { (on ? given("--expert-cache-control") : options()).control = on; })
            .set_env("LLAMA_ARG_EXPERT_CACHE_CONTROL"),
        common_arg({ "--expert-cache-kernel" }, "K",
                   "what multiplies cached experts, always with the host's bits: auto, baseline, hoisted, vnni "
                   "(default: auto)",
                   [](common_params &, text value) { given("--expert-cache-kernel").kernel = kernel_from_name(value); })
            .set_env("LLAMA_ARG_EXPERT_CACHE_KERNEL"),
        common_arg({ "--expert-cache-deferred-wait" }, { "--no-expert-cache-deferred-wait" },
                   "compute resident experts while the others are read (default: enabled)",
                   [](common_params &, bool on) { given("--expert-cache-deferred-wait").deferred_wait = on; })
            .set_env("LLAMA_ARG_EXPERT_CACHE_DEFERRED_WAIT"),
        common_arg({ "--expert-cache-prefetch" }, { "--no-expert-cache-prefetch" },
                   "read the experts that the coming layers will probably route to (default: enabled)",
                   [](common_params &, bool on) { given("--expert-cache-prefetch").prefetch           = on; })
            .set_env("LLAMA_ARG_EXPERT_CACHE_PREFETCH"),
        common_arg({ "--expert-cache-warm" }, { "--no-expert-cache-warm" },
                   "keep a profile of hot experts in the user's cache directory, and load them in the background at "
                   "start (default: enabled)",
                   [](common_params &, bool on) { given("--expert-cache-warm").warm_profile           = on; })
            .set_env("LLAMA_ARG_EXPERT_CACHE_WARM"),
        common_arg({ "--expert-cache-stall-timeout" }, "N",
                   "fail a request when a read of experts brings nothing for N seconds (default: 30)",
                   [](common_params &, text value) {
                       given("--expert-cache-stall-timeout").stall_timeout_ms =
                           1000 * whole_number(value, max_seconds, "seconds");
                   })
            .set_env("LLAMA_ARG_EXPERT_CACHE_STALL_TIMEOUT"),
        common_arg({ "--expert-cache-memory-report" }, { "--no-expert-cache-memory-report" },
                   "print where memory goes, at start (default: disabled)",
                   [](common_params &, bool on) {
                       (on ? given("--expert-cache-memory-report") : options()).memory_report = on;
                   })
            .set_env("LLAMA_ARG_EXPERT_CACHE_MEMORY_REPORT"),
        common_arg(
            { "--expert-cache-route-stats" }, { "--no-expert-cache-route-stats" },
            "print hits and misses by layer, when the model is unloaded (default: disabled)",
            [](common_params &, bool on) { (on ? given("--expert-cache-route-stats") : options()).route_stats = on; })
            .set_env("LLAMA_ARG_EXPERT_CACHE_ROUTE_STATS"),
        common_arg({ "--expert-cache-trace" }, "FILE",
                   "append each generated token's routes to FILE, as a line of JSON",
                   [](common_params &, text value) { given("--expert-cache-trace").trace_path = value; })
            .set_env("LLAMA_ARG_EXPERT_CACHE_TRACE"),
        common_arg({ "--expert-cache-version" }, "print the expert cache's build and ABI versions, and exit",
                   [](common_params &) {
                       puts(version().c_str());
                       exit(0);
                   }),
    };
}

bool take_flag(int argc, char ** argv, int & index) {
    std::string name = argv[index];
    std::replace(name.begin(), name.end(), '_', '-');
    for (const common_arg & flag : flags()) {
        const bool is_negated = !flag.args_neg.empty() && name == flag.args_neg[0];
        if (name != flag.args[0] && !is_negated) {
            continue;
        }
        common_params unused;
        try {
            if (flag.handler_bool != nullptr) {
                flag.handler_bool(unused, !is_negated);
            } else if (flag.handler_void != nullptr) {
                flag.handler_void(unused);
            } else if (++index < argc) {
                flag.handler_string(unused, argv[index]);
            } else {
                throw std::invalid_argument("expected a value");
            }
        } catch (const std::exception & error) {
            fprintf(stderr, "error while handling argument \"%s\": %s\n", name.c_str(), error.what());
            exit(1);
        }
        return true;
    }
    return false;
}

void print_flags() {
    for (const common_arg & flag : flags()) {
        printf("  %-49s %s\n", (std::string(flag.args[0]) + " " + (flag.value_hint ? flag.value_hint : "")).c_str(),
               flag.help.c_str());
    }
}

}  // namespace expert_cache
