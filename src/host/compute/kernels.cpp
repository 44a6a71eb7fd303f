#include "compute/kernels.h"

#include "base/logging.h"
#include "base/settings.h"
#include "expert_arena.h"
#include "src/llama-impl.h"

#include <map>
#include <mutex>
#include <tuple>

namespace expert_cache {
namespace {

constexpr uint32_t fastest_first[] = { EXPERT_ARENA_KERNEL_VNNI, EXPERT_ARENA_KERNEL_HOISTED };

uint32_t choose_fast_kernel(const std::string & subject, weight_kind kind, ggml_type type, int64_t width) {
    const std::string objection = check_kernel(fast_kernel, kind, type, width);
    if (objection.empty()) {
        log_info(subject + " use the fast kernel");
        return fast_kernel;
    }
    log_info(subject + " use the host's dot product: " + objection);
    return row_by_row_kernel;
}

// Logs what it chose, and why if that is the baseline.
uint32_t choose_kernel(uint32_t mode, weight_kind kind, ggml_type type, int64_t width) {
    const char * noun    = kind == weight_kind::experts ? "experts" : "dense weights";
    std::string  subject = format("%s %s, %d wide,", ggml_type_name(type), noun, int(width));
    if (options().control) {
        subject = format("in mode %s, ", kernel_names[mode]) + subject;
    }
    if (mode == fast_kernel) {
        return choose_fast_kernel(subject, kind, type, width);
    }
    std::string objection;
    for (const uint32_t kernel : fastest_first) {
        if (mode != automatic_kernel && mode != kernel) {
            continue;
        }
        objection = check_kernel(kernel, kind, type, width);
        if (objection.empty()) {
            log_info(subject + " use the " + kernel_names[kernel] + " kernel");
            return kernel;
        }
    }
    const std::string message       = subject + " use the baseline kernel: " + objection;
    const bool        was_asked_for = mode != automatic_kernel && mode == options().kernel;
    if (was_asked_for) {
        log_warning(message);
    } else {
        log_info(message);
    }
    return baseline_kernel;
}

uint32_t verified_kernel(uint32_t mode, const ggml_tensor * weights, weight_kind kind) {
    using question = std::tuple<uint32_t, weight_kind, ggml_type, int64_t>;

    // Global: the answer depends only on the CPU, so a model that is loaded again is not checked or logged again.
    static std::map<question, uint32_t> answers;
    static std::mutex                   mutex;

    const question              asked = { mode, kind, weights->type, weights->ne[0] };
    std::lock_guard<std::mutex> lock(mutex);
    if (answers.count(asked) == 0) {
        answers[asked] = choose_kernel(mode, kind, weights->type, weights->ne[0]);
    }
    return answers[asked];
}

// The host's registers may be narrower than the CPU's, and only the check can tell.
uint32_t choose_attention(const attention_kind & kind) {
    const std::string subject =
        format("attention to %s keys, %d wide, and %s values, %d wide,", ggml_type_name(kind.key_type),
               int(kind.key_width), ggml_type_name(kind.value_type), int(kind.value_width));
    std::string objection;
    for (const uint32_t lanes : { 16, 8 }) {
        objection = check_attention(options().is_fast() ? fast_kernel : automatic_kernel, lanes, kind);
        if (objection.empty()) {
            log_info(subject + format(" uses the kernel with %u lanes", lanes));
            return lanes;
        }
    }
    log_info(subject + " uses the baseline kernel: " + objection);
    return baseline_kernel;
}

}  // namespace

std::atomic<uint32_t> & kernel_mode() {
    // Global: a switch over HTTP must outlast the model, which the server frees when it sleeps.
    static std::atomic<uint32_t> mode{ options().kernel };
    return mode;
}

kernel_table verified_kernels(const ggml_tensor * weights, weight_kind kind) {
    kernel_table kernels;
    kernels.fill(baseline_kernel);
    for (uint32_t mode = 0; mode < kernel_modes; ++mode) {
        const bool can_switch_to = options().control && !options().is_fast() && mode != fast_kernel;
        const bool can_be_chosen = can_switch_to || mode == options().kernel;
        if (can_be_chosen && mode != baseline_kernel) {
            kernels[mode] = verified_kernel(mode, weights, kind);
        }
    }
    return kernels;
}

kernel_table verified_kernels(const attention_kind & kind) {
    if (!options().control && options().kernel == baseline_kernel) {
        return in_every_mode_but_baseline(baseline_kernel);
    }
    // Global: as for weights.
    static std::map<attention_kind, uint32_t> answers;
    static std::mutex                         mutex;

    std::lock_guard<std::mutex> lock(mutex);
    if (answers.count(kind) == 0) {
        answers[kind] = choose_attention(kind);
    }
    return in_every_mode_but_baseline(answers[kind]);
}

kernel_table in_every_mode_but_baseline(uint32_t kernel) {
    kernel_table kernels;
    kernels.fill(kernel);
    kernels[baseline_kernel] = baseline_kernel;
    return kernels;
}

}  // namespace expert_cache
