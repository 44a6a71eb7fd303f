#include "store/arithmetic.h"

#include "base/library.h"
#include "expert_arena.h"
#include "src/llama-context.h"
#include "src/llama-model.h"

#include <cstdlib>
#include <set>
#include <sstream>
#include <string_view>

#ifndef _WIN32
extern "C" char ** environ;
#endif

namespace expert_cache {
namespace {

// Of the variables that start with LLAMA_, most are flags, or only say what to log.
constexpr std::string_view arithmetic_variables[] = { "GGML_", "LLAMA_ATTN_", "LLAMA_DSV", "LLAMA_KV_ROWS_",
                                                      "LLAMA_MOE_RANDOM_" };

template <typename... value_types> void add_line(std::ostream & text, const value_types &... values) {
    ((text << values << ' '), ...);
    text << '\n';
}

// The size of the context is left out, so that raising it loses no prompts.
void add_parameters(std::ostream & text, const llama_cparams & set, const llama_model & model) {
    const bool uses_long_rope = set.n_ctx_seq > model.hparams.n_ctx_orig_yarn;
    add_line(text, set.n_batch, set.n_ubatch, set.n_seq_max, set.n_rs_seq, set.n_threads, set.n_threads_batch);
    add_line(text, int(set.rope_scaling_type), set.rope_freq_base, set.rope_freq_scale, uses_long_rope);
    add_line(text, set.n_ctx_orig_yarn, set.yarn_ext_factor, set.yarn_attn_factor, set.yarn_beta_fast,
             set.yarn_beta_slow);
    add_line(text, set.causal_attn, set.flash_attn, set.kv_unified, set.offload_kqv, set.op_offload);
    add_line(text, set.fused_dsv4_hc_pre, set.fused_dsv4_hc_comb, set.fused_dsv4_hc_post, set.fused_top_k_mask,
             set.fused_kv_rows);
    add_line(text, set.moe_cache_size != 0, set.moe_cache_cpu_share);
}

// A buffer's type also says whether its tensors are repacked.
void add_placement(std::ostream & text, const llama_model & model) {
    for (const llama_device & device : model.devices) {
        add_line(text, ggml_backend_dev_name(device.dev), ggml_backend_dev_description(device.dev));
    }
    for (const auto & [name, tensor] : model.tensors_by_name) {
        const bool is_placed = tensor->buffer != nullptr;
        add_line(text, name, is_placed ? ggml_backend_buffer_name(tensor->buffer) : "");
    }
}

void add_variables(std::ostream & text) {
    std::set<std::string_view> sorted;
    for (char ** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
        const std::string_view variable = *entry;
        for (const std::string_view start : arithmetic_variables) {
            if (variable.substr(0, start.size()) == start) {
                sorted.insert(variable);
            }
        }
    }
    for (const std::string_view variable : sorted) {
        add_line(text, variable);
    }
}

}  // namespace

std::string arithmetic_of(const llama_context * ctx) {
    if (ctx == nullptr) {
        return "";
    }
    std::ostringstream text;
    text << std::hexfloat;
    add_parameters(text, ctx->get_cparams(), ctx->get_model());
    add_placement(text, ctx->get_model());
    text << expert_engine_workers_arithmetic();
    return text.str();
}

std::string arithmetic_of_process() {
    std::ostringstream text;
    add_line(text, EXPERT_CACHE_ARITHMETIC, LLAMA_STATE_SEQ_VERSION, llama_print_system_info());
    add_line(text, options().has_l1, options().has_l1 && options().prefills_on_device, options().rolls_front);
    add_line(text, options().is_fast ? expert_arena_fast_revision() : 0);
    add_variables(text);
    return text.str();
}

}  // namespace expert_cache
