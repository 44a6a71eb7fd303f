#include "load/flag-rules.h"

#include "base/library.h"
#include "base/logging.h"
#include "base/settings.h"
#include "src/llama-model.h"

#include <stdexcept>

namespace expert_cache {
namespace {

void refuse_if(bool is_broken, const std::string & rule) {
    if (is_broken) {
        throw std::runtime_error("expert cache: " + rule);
    }
}

void check_tiers(const settings & chosen) {
    refuse_if(chosen.l1_k != 0 && chosen.l1_size.has_value(),
              "--expert-cache-l1-k and --expert-cache-l1-mib both set L1's size: give one");
    if (!chosen.has_l1()) {
        const std::string needs_l1 = " needs an L1: add --expert-cache-l1-k or --expert-cache-l1-mib";
        refuse_if(chosen.exchange_r != 0, "--expert-cache-exchange-r" + needs_l1);
        refuse_if(chosen.elevator_p != 0, "--expert-cache-elevator-p" + needs_l1);
        refuse_if(chosen.demote, "--demote-k-hot on" + needs_l1);
        refuse_if(!chosen.has_l2, "--expert-cache-l2-mib 0" + needs_l1);
    }
    refuse_if(chosen.demote && !chosen.has_l2,
              "--demote-k-hot on moves experts into L2, so --expert-cache-l2-mib cannot be 0");
}

void check_model(const settings & chosen, const llama_model & model) {
    refuse_if(chosen.roll && model.arch != LLM_ARCH_DEEPSEEK4,
              "--expert-cache-roll deepseek4 needs a deepseek4 model, and this is " + model.arch_name());
    if (model.devices.empty()) {
        const std::string needs_device = " needs a device, and there is none (see --list-devices and --rpc)";
        refuse_if(chosen.has_l1(), "L1" + needs_device);
        refuse_if(chosen.roll, "--expert-cache-roll" + needs_device);
    }
}

void check_ssd(const settings & chosen) {
    refuse_if(chosen.ssd_directories.size() > EXPERT_ARENA_MAX_SSD_DIRECTORIES,
              "--expert-cache-ssd was given " + std::to_string(chosen.ssd_directories.size()) +
                  " directories: the limit is " + std::to_string(EXPERT_ARENA_MAX_SSD_DIRECTORIES));
    if (!chosen.ssd_directories.empty()) {
        return;
    }
    for (const std::string flag :
         { "--expert-cache-ssd-mib", "--expert-cache-ssd-mode", "--expert-cache-ssd-park-timeout" }) {
        refuse_if(chosen.was_given(flag), flag + " needs a directory: add --expert-cache-ssd DIR");
    }
}

void check_prompts(const settings & chosen) {
    for (const std::string flag : { "--expert-cache-prompts-mib", "--expert-cache-prompts-max-age" }) {
        refuse_if(chosen.prompts_directory.empty() && chosen.was_given(flag),
                  flag + " needs a directory: add --expert-cache-prompts DIR");
    }
}

void warn_of_l1_flags(const settings & chosen) {
    if (chosen.has_l1()) {
        return;
    }
    for (const std::string flag :
         { "--expert-cache-l1-policy", "--admit-k-cold", "--expert-cache-prefill", "--expert-cache-pin" }) {
        if (chosen.was_given(flag)) {
            log_warning(flag + " has no effect without an L1");
        }
    }
}

}  // namespace

void check_flag_rules(const llama_model & model) {
    check_tiers(options());
    check_model(options(), model);
    check_ssd(options());
    check_prompts(options());
    warn_of_l1_flags(options());
}

void warn_of_dependent_flags() {
    for (const std::string & flag : options().dependent_flags) {
        log_warning(flag + " has no effect without --expert-cache");
    }
}

}  // namespace expert_cache
