#include "load/flag-rules.h"

#include "hooks/tools.h"
#include "src/llama-impl.h"
#include "src/llama-model.h"

#include <algorithm>
#include <stdexcept>

namespace expert_cache {
namespace {

void refuse_if(bool is_broken, const std::string & rule) {
    if (is_broken) {
        throw std::runtime_error("expert cache: " + rule);
    }
}

}  // namespace

void check_rules(const llama_model & model) {
    const settings &  chosen    = options();
    const std::string needs_l1  = " needs an L1: add --expert-cache-l1-k or --expert-cache-l1-mib";
    const std::string no_device = " needs a device, and there is none (see --list-devices and --rpc)";
    refuse_if(chosen.l1_k != 0 && chosen.l1_bytes,
              "--expert-cache-l1-k and --expert-cache-l1-mib both set L1's size: give one");
    refuse_if(!chosen.has_l1() && chosen.exchange_r != 0, "--expert-cache-exchange-r" + needs_l1);
    refuse_if(!chosen.has_l1() && chosen.elevator_p != 0, "--expert-cache-elevator-p" + needs_l1);
    refuse_if(!chosen.has_l1() && chosen.demote, "--demote-k-hot on" + needs_l1);
    refuse_if(!chosen.has_l1() && !chosen.has_l2, "--expert-cache-l2-mib 0" + needs_l1);
    refuse_if(chosen.demote && !chosen.has_l2,
              "--demote-k-hot on moves experts into L2, so --expert-cache-l2-mib cannot be 0");
    refuse_if(chosen.roll && model.arch != LLM_ARCH_DEEPSEEK4,
              "--expert-cache-roll deepseek4 needs a deepseek4 model, and this is " + model.arch_name());
    refuse_if(chosen.has_l1() && model.devices.empty(), "L1" + no_device);
    refuse_if(chosen.roll && model.devices.empty(), "--expert-cache-roll" + no_device);

    const auto is_given = [&](const char * flag) {
        return std::count(chosen.dependent_flags.begin(), chosen.dependent_flags.end(), flag) > 0;
    };
    for (const char * flag : { "--expert-cache-ssd-mib", "--expert-cache-ssd-mode" }) {
        refuse_if(chosen.ssd_directory.empty() && is_given(flag),
                  flag + std::string(" needs a directory: add --expert-cache-ssd DIR"));
    }
    for (const char * flag :
         { "--expert-cache-l1-policy", "--admit-k-cold", "--expert-cache-prefill", "--expert-cache-pin" }) {
        if (!chosen.has_l1() && is_given(flag)) {
            LLAMA_LOG_WARN("expert cache: %s has no effect without an L1\n", flag);
        }
    }
}

}  // namespace expert_cache
