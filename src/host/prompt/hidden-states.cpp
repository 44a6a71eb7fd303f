#include "prompt/hidden-states.h"

#include "src/llama-context.h"
#include "src/llama-model.h"

#include <algorithm>

namespace expert_cache {

size_t hidden_width(const llama_context & ctx) {
    const llama_cparams & settings = ctx.get_cparams();
    return settings.embeddings_nextn && !settings.embeddings_nextn_masked ? ctx.get_model().hparams.n_embd_out() : 0;
}

void put_hidden_states(llama_context & ctx, const std::vector<float> & states) {
    ctx.synchronize();
    const bool is_on_device = ctx.set_h_nextn_rows(0, states.size() / hidden_width(ctx), states.data());
    if (!is_on_device) {
        std::copy(states.begin(), states.end(), ctx.get_embeddings_nextn());
    }
}

}  // namespace expert_cache
