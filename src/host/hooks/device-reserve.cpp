#include "hooks/device-reserve.h"

#include "base/library.h"
#include "common.h"
#include "fit.h"
#include "link/traits.h"
#include "log.h"
#include "speculative.h"

#include <algorithm>

namespace expert_cache {
namespace {

// Global: common_init_from_params() lies between the server and the measurement, and has no parameter for this.
std::map<ggml_backend_dev_t, size_t> encoder_usage;

struct measurement {
    std::vector<ggml_backend_dev_t> devices;
    common_device_memory_data_vec   memory;
};

measurement measure(const common_params &        params,
                    const llama_model_params &   model_params,
                    const llama_context_params & context_params) {
    measurement found;
    uint32_t    unused = 0;
    found.memory = common_get_device_memory_data(params.model.get_paths(), &model_params, &context_params,
                                                 found.devices, unused, unused, unused, unused, GGML_LOG_LEVEL_ERROR);
    return found;
}

// As common_fit_apply() sets a draft up.
std::map<ggml_backend_dev_t, size_t> draft_usage(common_params & params, uint32_t context_size) {
    const auto & types     = params.speculative.types;
    const bool   has_model = params.speculative.has_dft();
    const bool   is_mtp    = std::count(types.begin(), types.end(), COMMON_SPECULATIVE_TYPE_DRAFT_MTP) > 0;
    if (!has_model && !is_mtp) {
        return {};
    }
    common_params        draft          = common_base_params_to_speculative(params);
    llama_context_params context_params = common_context_params_to_llama(draft);
    context_params.n_ctx                = context_size;
    context_params.n_rs_seq             = 0;
    if (is_mtp) {
        context_params.ctx_type = LLAMA_CONTEXT_TYPE_MTP;
    }
    std::map<ggml_backend_dev_t, size_t> usage;
    try {
        const measurement found = measure(draft, common_model_params_to_llama(draft), context_params);
        for (size_t index = 0; index < found.devices.size(); ++index) {
            const common_device_memory_data & memory = found.memory[index];
            usage[found.devices[index]]              = (has_model ? memory.model : 0) + memory.context + memory.compute;
        }
    } catch (const std::exception & error) {
        LOG_WRN("expert cache: L1 leaves no room for the draft, which cannot be measured: %s\n", error.what());
    }
    return usage;
}

// With --fit on, the server has added the encoder to the targets, by the registry's numbers for the devices.
size_t added_to_fit_target(const common_params & params, size_t index) {
    const bool is_added = params.fit_params && index < ggml_backend_dev_count();
    return is_added ? encoder_usage[ggml_backend_dev_get(index)] : 0;
}

}  // namespace

void note_encoder_usage(const std::map<ggml_backend_dev_t, size_t> & usage) {
    encoder_usage = usage;
}

void measure_device_reserves(common_params &              params,
                             const llama_model_params &   model_params,
                             const llama_context_params & context_params) {
    device_reserves().clear();
    if (!options().is_enabled || !options().has_automatic_l1) {
        return;
    }
    measurement target;
    try {
        target = measure(params, model_params, context_params);
    } catch (const std::exception &) {
        // The real load fails in the same way, and says why.
        return;
    }
    std::map<ggml_backend_dev_t, size_t> draft = draft_usage(params, context_params.n_ctx);
    for (size_t index = 0; index < target.devices.size(); ++index) {
        ggml_backend_dev_t device = target.devices[index];

        expert_engine_device_use use = {};
        use.compute_bytes            = target.memory[index].compute;
        use.draft_bytes              = draft[device];
        use.encoder_bytes            = encoder_usage[device];
        use.fit_target_bytes         = params.fit_params_target[index];
        use.added_to_fit_target      = added_to_fit_target(params, index);

        device_reserves()[device] = expert_engine_device_reserve(ggml_backend_dev_name(device), &use);
    }
}

}  // namespace expert_cache
