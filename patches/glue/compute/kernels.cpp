#include "compute/kernels.h"

#include "base/logging.h"
#include "base/settings.h"
#include "compute/kernel-check.h"
#include "src/llama-impl.h"

#include <map>
#include <mutex>
#include <tuple>

namespace expert_cache {
namespace {

constexpr uint32_t fastest_first[] = { EXPERT_ARENA_KERNEL_VNNI, EXPERT_ARENA_KERNEL_HOISTED };

// Logs what it chose, and why if that is the baseline.
uint32_t choose_kernel(uint32_t mode, ggml_type type, int64_t width) {
    std::string subject = format("%s experts, %d wide,", ggml_type_name(type), int(width));
    if (options().control) {
        subject = format("in mode %s, ", kernel_names[mode]) + subject;
    }
    std::string objection;
    for (const uint32_t kernel : fastest_first) {
        if (mode != automatic_kernel && mode != kernel) {
            continue;
        }
        objection = check_kernel(kernel, type, width);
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

uint32_t verified_kernel(uint32_t mode, const ggml_tensor * weights) {
    using question = std::tuple<uint32_t, ggml_type, int64_t>;

    // Global: the answer depends only on the CPU, so a model that is loaded again is not checked or logged again.
    static std::map<question, uint32_t> answers;
    static std::mutex                   mutex;

    const question              asked = { mode, weights->type, weights->ne[0] };
    std::lock_guard<std::mutex> lock(mutex);
    if (answers.count(asked) == 0) {
        answers[asked] = choose_kernel(mode, weights->type, weights->ne[0]);
    }
    return answers[asked];
}

}  // namespace

std::atomic<uint32_t> & kernel_mode() {
    // Global: a switch over HTTP must outlast the model, which the server frees when it sleeps.
    static std::atomic<uint32_t> mode{ options().kernel };
    return mode;
}

kernel_table verified_kernels(const ggml_tensor * weights) {
    kernel_table kernels;
    kernels.fill(baseline_kernel);
    for (uint32_t mode = 0; mode < kernel_modes; ++mode) {
        const bool can_be_chosen = options().control || mode == options().kernel;
        if (can_be_chosen && mode != baseline_kernel) {
            kernels[mode] = verified_kernel(mode, weights);
        }
    }
    return kernels;
}

}  // namespace expert_cache
