// Starting the cache for a server, once that has loaded all its models.
#pragma once

#include "../../common/common.h"

#include <map>

namespace expert_cache {

// As start_after_others(). `window` is the size of the model's sliding window, if it has one.
bool start_for_server(const common_params &                        params,
                      llama_context *                              target,
                      const llama_context *                        draft,
                      const std::map<ggml_backend_dev_t, size_t> & encoder_usage,
                      int32_t                                      window,
                      common_context_seq_rm_type                   removal,
                      bool                                         is_waking);

}  // namespace expert_cache
