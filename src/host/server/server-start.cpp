#include "server/server-start.h"

#include "engine.h"
#include "hooks/failures.h"
#include "hooks/startup.h"

namespace expert_cache {

bool start_for_server(const common_params &                        params,
                      llama_context *                              target,
                      const llama_context *                        draft,
                      const std::map<ggml_backend_dev_t, size_t> & encoder_usage,
                      int32_t                                      window,
                      common_context_seq_rm_type                   removal,
                      bool                                         is_waking) {
    if (params.ctx_shift || params.n_cache_reuse > 0) {
        expert_engine_note_varying("--context-shift and --cache-reuse rotate cached keys");
    }
    const bool cannot_cut = removal == COMMON_CONTEXT_SEQ_RM_TYPE_FULL || removal == COMMON_CONTEXT_SEQ_RM_TYPE_RS;

    server_setup server;
    server.draft            = draft;
    server.encoder_usage    = encoder_usage;
    server.encoder_path     = params.mmproj.path;
    server.prompt_cache_mib = params.cache_ram_mib;
    server.checkpoints      = window > 0 || cannot_cut ? params.n_ctx_checkpoints : 0;
    // A server ends its process if it fails to wake. So it carries on, and each request tries again.
    const bool can_serve    = start_after_others(target, server) || is_waking;
    return can_serve && !has_lost_device();
}

}  // namespace expert_cache
