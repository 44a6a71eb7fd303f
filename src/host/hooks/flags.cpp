#include "hooks/flags.h"

#include "arg.h"
#include "base/library.h"
#include "base/settings.h"
#include "log.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <optional>

namespace expert_cache {
namespace {

constexpr uint64_t max_seconds = 86400;
constexpr uint64_t max_slots   = 1 << 20;

// Notes a flag that means nothing without --expert-cache, and returns the settings for it to change.
settings & given(const char * flag) {
    if (!options().was_given(flag)) {
        options().dependent_flags.emplace_back(flag);
    }
    return options();
}

// For a switch that is off by default. Turning it off asks nothing of the cache, so that is not noted.
void set_opt_in(const char * flag, bool settings::* field, bool on) {
    if (on) {
        given(flag);
    }
    options().*field = on;
}

std::invalid_argument bad_value(const std::string & expected, const std::string & typed) {
    return std::invalid_argument("expected " + expected + ", got \"" + typed + "\"");
}

std::string describe_range(const char * unit, uint64_t most) {
    return "a whole number of " + std::string(unit) + " from 1 to " + std::to_string(most);
}

// Stricter than llama.cpp's own integer flags, which would take "5m" for 5.
std::optional<uint64_t> parse_number(const std::string & typed, uint64_t most) {
    const std::string text     = string_strip(typed);
    const char *      text_end = text.data() + text.size();
    uint64_t          value    = 0;
    const auto        result   = std::from_chars(text.data(), text_end, value);
    if (result.ec != std::errc() || result.ptr != text_end) {
        return std::nullopt;
    }
    if (value < 1 || value > most) {
        return std::nullopt;
    }
    return value;
}

uint64_t whole_number(const std::string & typed, uint64_t most, const char * unit) {
    const std::optional<uint64_t> value = parse_number(typed, most);
    if (!value) {
        throw bad_value(describe_range(unit, most), typed);
    }
    return *value;
}

typed_size size_for(const char * flag, const std::string & typed) {
    const typed_size size(typed);
    if (size.doubt() != nullptr) {
        LOG_WRN("%s %s: %s\n", flag, typed.c_str(), size.doubt());
    }
    return size;
}

std::string word_in(const std::string & typed) {
    std::string word = string_strip(typed);
    for (char & letter : word) {
        letter = std::tolower(static_cast<unsigned char>(letter));
    }
    return word;
}

std::string directory_in(const std::string & typed) {
    if (typed.empty()) {
        throw std::invalid_argument("expected a directory");
    }
    return typed_path(typed);
}

// Whether `typed` is the first of the two words. Throws if it is neither.
bool is_first_of(const std::string & typed, const std::string & first, const std::string & second) {
    const std::string text = word_in(typed);
    if (text != first && text != second) {
        throw bad_value(first + " or " + second, typed);
    }
    return text == first;
}

uint32_t kernel_from_name(const std::string & name) {
    const std::optional<uint32_t> mode = kernel_mode_named(word_in(name));
    if (!mode) {
        throw std::invalid_argument("unknown kernel \"" + name +
                                    "\": expected one of auto, baseline, hoisted, vnni, fast");
    }
    return *mode;
}

void log_to_tool(const char * line) {
    LOG_INF("%s", line);
}

std::vector<std::string> directories_in(const std::string & lines) {
    std::vector<std::string> directories = string_split<std::string>(lines, '\n');
    if (directories.empty()) {
        directories.emplace_back();
    }
    std::transform(directories.begin(), directories.end(), directories.begin(), directory_in);
    return directories;
}

// Global: take_flag() is called once for each argument, and its caller keeps nothing for it.
repeated_flag taken_so_far;

// Runs a flag's handler as llama.cpp's parser would, moving `index` past its value if it has one.
void apply_flag(const common_arg & flag, const std::string & name, int argc, char ** argv, int & index) {
    common_params unused;
    if (flag.handler_bool != nullptr) {
        const bool is_on = name == flag.args[0];
        flag.handler_bool(unused, is_on);
        return;
    }
    if (flag.handler_void != nullptr) {
        flag.handler_void(unused);
        return;
    }
    ++index;
    if (index >= argc) {
        throw std::invalid_argument("expected a value");
    }
    flag.handler_string(unused, taken_so_far.with_earlier(name, argv[index]));
}

}  // namespace

bool repeated_flag::is(const std::string & name) {
    return name == "--expert-cache-ssd";
}

std::string repeated_flag::with_earlier(const std::string & name, const std::string & value) {
    if (!is(name)) {
        return value;
    }
    lines += lines.empty() ? value : "\n" + value;
    return lines;
}

std::vector<common_arg> flags() {
    options().log_info = log_to_tool;

    using text = const std::string &;
    return {
        common_arg({ "--expert-cache" }, { "--no-expert-cache" },
                   "keep a MoE model's experts in a bounded cache and read the rest from disk as they are needed "
                   "(default: disabled)",
                   [](common_params &, bool on) { options().enabled = on; })
            .set_env("LLAMA_ARG_EXPERT_CACHE"),
        common_arg({ "--expert-cache-l2-mib" }, "SIZE",
                   "the most RAM for experts, as 8G, 50% or a number of MiB, or 'auto' to size it from the memory "
                   "available, or 0 for "
                   "none under an L1 (default: auto)",
                   [](common_params &, text value) {
                       settings & chosen = given("--expert-cache-l2-mib");
                       chosen.has_l2     = string_strip(value) != "0";
                       chosen.l2_bytes   = chosen.has_l2 ? size_for("--expert-cache-l2-mib", value).of_ram() : 0;
                   })
            .set_env("LLAMA_ARG_EXPERT_CACHE_L2_MIB"),
        common_arg({ "--expert-cache-elastic" }, { "--no-expert-cache-elastic" },
                   "give RAM back when other programs need it, and take it again when it is free (default: enabled)",
                   [](common_params &, bool on) { given("--expert-cache-elastic").elastic = on; })
            .set_env("LLAMA_ARG_EXPERT_CACHE_ELASTIC"),
        common_arg({ "--expert-cache-available-mib" }, "SIZE",
                   "the memory that is available once the model has loaded, where the system reports too "
                   "little (default: auto)",
                   [](common_params &, text value) {
                       given("--expert-cache-available-mib").available_bytes =
                           size_for("--expert-cache-available-mib", value).of_ram();
                   })
            .set_env("LLAMA_ARG_EXPERT_CACHE_AVAILABLE_MIB"),
        common_arg(
            { "--expert-cache-l2-policy" }, "P",
            "which expert leaves RAM: reuse, lru, lfu, slfu (or cumulative-lfu), wtinylfu (or wtinylfu-w10-slru-p80) "
            "(default: reuse)",
            [](common_params &, text value) { given("--expert-cache-l2-policy").l2_policy = policy_from_name(value); })
            .set_env("LLAMA_ARG_EXPERT_CACHE_L2_POLICY"),
        common_arg({ "--expert-cache-l1-mib" }, "SIZE",
                   "hard budget for experts in device memory, over all devices, or 'auto' for what is free "
                   "(default: no L1)",
                   [](common_params &, text value) {
                       given("--expert-cache-l1-mib").l1_size = size_for("--expert-cache-l1-mib", value);
                   })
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
            [](common_params &, text value) { given("--admit-k-cold").admit_cold = is_first_of(value, "on", "off"); })
            .set_env("LLAMA_ARG_ADMIT_K_COLD"),
        common_arg(
            { "--demote-k-hot" }, "on|off",
            "move experts that leave device memory into RAM, so that the two hold different ones (default: off)",
            [](common_params &, text value) { given("--demote-k-hot").demote     = is_first_of(value, "on", "off"); })
            .set_env("LLAMA_ARG_DEMOTE_K_HOT"),
        common_arg({ "--expert-cache-prefill" }, { "--no-expert-cache-prefill" },
                   "with an L1, compute a prompt's experts on the device, from the union of each batch's routes "
                   "(default: enabled)",
                   [](common_params &, bool on) { given("--expert-cache-prefill").prefill = on; })
            .set_env("LLAMA_ARG_EXPERT_CACHE_PREFILL"),
        common_arg({ "--expert-cache-pin" }, { "--no-expert-cache-pin" },
                   "with an L1 on CUDA, pin L2 so that experts go to the device without a copy in RAM; a pinned L2 is "
                   "not elastic (default: only if it is not)",
                   [](common_params &, bool on) { given("--expert-cache-pin").pin_l2      = on; })
            .set_env("LLAMA_ARG_EXPERT_CACHE_PIN"),
        common_arg(
            { "--expert-cache-roll" }, "off|deepseek4",
            "keep DeepSeek4's attention-input weights in RAM, and pass them through two device banks (default: off)",
            [](common_params &, text value) {
                given("--expert-cache-roll").roll = is_first_of(value, "deepseek4", "off");
            })
            .set_env("LLAMA_ARG_EXPERT_CACHE_ROLL"),
        common_arg(
            { "--expert-cache-ssd" }, "DIR",
            "keep experts in DIR from one run to the next, and read each from whichever disk is soonest. Give it once "
            "for each disk (default: no SSD tier)",
            [](common_params &, text value) { given("--expert-cache-ssd").ssd_directories = directories_in(value); })
            .set_env("LLAMA_ARG_EXPERT_CACHE_SSD"),
        common_arg({ "--expert-cache-ssd-mib" }, "SIZE",
                   "hard cap on each DIR, for all models and their metadata, or 'auto' to add half of the free space "
                   "(default: auto)",
                   [](common_params &, text value) {
                       given("--expert-cache-ssd-mib").ssd_size = size_for("--expert-cache-ssd-mib", value);
                   })
            .set_env("LLAMA_ARG_EXPERT_CACHE_SSD_MIB"),
        common_arg({ "--expert-cache-ssd-mode" }, "exclusive|inclusive",
                   "whether experts go to the SSD as RAM evicts them, or as they are first read (default: exclusive)",
                   [](common_params &, text value) {
                       given("--expert-cache-ssd-mode").ssd_inclusive = !is_first_of(value, "exclusive", "inclusive");
                   })
            .set_env("LLAMA_ARG_EXPERT_CACHE_SSD_MODE"),
        common_arg({ "--expert-cache-ssd-park-timeout" }, "N",
                   "on exit, spend at most N seconds writing RAM's experts to DIR, the hottest first (default: 2)",
                   [](common_params &, text value) {
                       const uint64_t seconds = whole_number(value, max_seconds, "seconds");
                       given("--expert-cache-ssd-park-timeout").park_timeout_ms = 1000 * seconds;
                   })
            .set_env("LLAMA_ARG_EXPERT_CACHE_SSD_PARK_TIMEOUT"),
        common_arg({ "--expert-cache-prompts" }, "DIR",
                   "keep the server's prompt state in DIR through a restart, a sleep or a model swap; it holds what "
                   "users typed (default: not kept)",
                   [](common_params &, text value) {
                       given("--expert-cache-prompts").prompts_directory = directory_in(value);
                   })
            .set_env("LLAMA_ARG_EXPERT_CACHE_PROMPTS"),
        common_arg({ "--expert-cache-prompts-mib" }, "SIZE",
                   "hard cap on those prompts, for all models, or 'auto' to add half of the free space, up to "
                   "16 GiB in all (default: auto)",
                   [](common_params &, text value) {
                       given("--expert-cache-prompts-mib").prompts_size = size_for("--expert-cache-prompts-mib", value);
                   })
            .set_env("LLAMA_ARG_EXPERT_CACHE_PROMPTS_MIB"),
        common_arg({ "--expert-cache-prompts-max-age" }, "AGE",
                   "remove those prompts once they have not been used for this long, such as 12h or 30d (default: only "
                   "to make room)",
                   [](common_params &, text value) {
                       given("--expert-cache-prompts-max-age").prompts_max_age_seconds = typed_age(value);
                   })
            .set_env("LLAMA_ARG_EXPERT_CACHE_PROMPTS_MAX_AGE"),
        common_arg({ "--expert-cache-control" }, { "--no-expert-cache-control" },
                   "let programs on this machine switch kernels, at /expert-cache/kernel (default: disabled)",
                   [](common_params &, bool on) { set_opt_in("--expert-cache-control", &settings::control, on); })
            .set_env("LLAMA_ARG_EXPERT_CACHE_CONTROL"),
        common_arg({ "--expert-cache-kernel" }, "K",
                   "what computes products and attention on the CPU: auto, baseline, hoisted and vnni give the host's "
                   "bits; fast has its own, which are the same for any threads and batches (default: auto)",
                   [](common_params &, text value) { given("--expert-cache-kernel").kernel = kernel_from_name(value); })
            .set_env("LLAMA_ARG_EXPERT_CACHE_KERNEL"),
        common_arg(
            { "--expert-cache-allow-varying" }, { "--no-expert-cache-allow-varying" },
            "use the fast kernels even where their output may depend on threads and batches (default: disabled)",
            [](common_params &, bool on) { set_opt_in("--expert-cache-allow-varying", &settings::allow_varying, on); })
            .set_env("LLAMA_ARG_EXPERT_CACHE_ALLOW_VARYING"),
        common_arg(
            { "--expert-cache-allow-holes" }, { "--no-expert-cache-allow-holes" },
            "serve a model whose file has holes in its tensors, if those weights really are zero (default: disabled)",
            [](common_params &, bool on) { set_opt_in("--expert-cache-allow-holes", &settings::allow_holes, on); })
            .set_env("LLAMA_ARG_EXPERT_CACHE_ALLOW_HOLES"),
        common_arg({ "--expert-cache-deferred-wait" }, { "--no-expert-cache-deferred-wait" },
                   "compute resident experts while the others are read (default: enabled)",
                   [](common_params &, bool on) { given("--expert-cache-deferred-wait").deferred_wait = on; })
            .set_env("LLAMA_ARG_EXPERT_CACHE_DEFERRED_WAIT"),
        common_arg({ "--expert-cache-prefetch" }, { "--no-expert-cache-prefetch" },
                   "read the experts that the coming layers will probably route to (default: enabled)",
                   [](common_params &, bool on) { given("--expert-cache-prefetch").prefetch           = on; })
            .set_env("LLAMA_ARG_EXPERT_CACHE_PREFETCH"),
        common_arg({ "--expert-cache-one-pass" }, { "--no-expert-cache-one-pass" },
                   "take all of a prompt's micro-batches through a layer before the next, so that its experts are read "
                   "once (default: enabled)",
                   [](common_params &, bool on) { given("--expert-cache-one-pass").one_pass           = on; })
            .set_env("LLAMA_ARG_EXPERT_CACHE_ONE_PASS"),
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
        common_arg(
            { "--expert-cache-memory-report" }, { "--no-expert-cache-memory-report" },
            "print where memory goes, at start (default: disabled)",
            [](common_params &, bool on) { set_opt_in("--expert-cache-memory-report", &settings::memory_report, on); })
            .set_env("LLAMA_ARG_EXPERT_CACHE_MEMORY_REPORT"),
        common_arg(
            { "--expert-cache-route-stats" }, { "--no-expert-cache-route-stats" },
            "print hits and misses by layer, when the model is unloaded (default: disabled)",
            [](common_params &, bool on) { set_opt_in("--expert-cache-route-stats", &settings::route_stats, on); })
            .set_env("LLAMA_ARG_EXPERT_CACHE_ROUTE_STATS"),
        common_arg({ "--expert-cache-trace" }, "FILE",
                   "append each generated token's routes to FILE, as a line of JSON",
                   [](common_params &, text value) { given("--expert-cache-trace").trace_path = typed_path(value); })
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
        const bool is_negation = !flag.args_neg.empty() && name == flag.args_neg[0];
        if (name != flag.args[0] && !is_negation) {
            continue;
        }
        try {
            apply_flag(flag, name, argc, argv, index);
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
        std::string usage = std::string(flag.args[0]) + " ";
        if (flag.value_hint != nullptr) {
            usage += flag.value_hint;
        }
        printf("  %-49s %s\n", usage.c_str(), flag.help.c_str());
    }
}

}  // namespace expert_cache
