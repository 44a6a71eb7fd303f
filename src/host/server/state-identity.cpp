#include "server/state-identity.h"

#include "server/slot-state.h"
#include "store/arithmetic.h"
#include "tools/server/server-task.h"

#include <filesystem>
#include <regex>
#include <sstream>

namespace expert_cache {
namespace {

// The loader finds a model's other shards from the name of its first.
void add_model(std::vector<std::string> & files, const common_params_model & model) {
    if (model.path.empty()) {
        return;
    }
    const std::vector<std::string> named = model.get_paths();
    files.insert(files.end(), named.begin(), named.end());

    std::smatch found;
    if (named.size() > 1 || !std::regex_search(model.path, found, std::regex(R"(-00001-of-(\d{5})\.gguf$)"))) {
        return;
    }
    const int count = std::stoi(found[1]);
    for (int number = 2; number <= count; ++number) {
        const std::string shard = found.prefix().str() + string_format("-%05d-of-%05d.gguf", number, count);
        // A merged model may have kept its first shard's name.
        if (std::filesystem::exists(std::filesystem::u8path(shard))) {
            files.push_back(shard);
        }
    }
}

void add_override(std::ostream & text, const llama_model_kv_override & entry) {
    // An entry with no key ends the list, and has no value.
    if (entry.key[0] == '\0') {
        return;
    }
    text << entry.key << '=';
    switch (entry.tag) {
        case LLAMA_KV_OVERRIDE_TYPE_INT:
            text << entry.val_i64;
            break;
        case LLAMA_KV_OVERRIDE_TYPE_FLOAT:
            text << entry.val_f64;
            break;
        case LLAMA_KV_OVERRIDE_TYPE_BOOL:
            text << entry.val_bool;
            break;
        case LLAMA_KV_OVERRIDE_TYPE_STR:
            text << entry.val_str;
            break;
    }
    text << '\n';
}

void add_drafting(std::ostream & text, const common_params_speculative & drafting) {
    text << "draft " << drafting.draft.cache_type_k << ' ' << drafting.draft.cache_type_v;
    for (const common_speculative_type type : drafting.types) {
        text << ' ' << type;
    }
    text << '\n';
}

// The library takes UTF-8, and a tensor's name or a variable may be any bytes.
std::string as_ascii(const std::string & text) {
    std::string escaped;
    for (const unsigned char byte : text) {
        if (byte == 0 || byte == '%' || byte > 127) {
            escaped += string_format("%%%02x", byte);
        } else {
            escaped += char(byte);
        }
    }
    return escaped;
}

}  // namespace

std::vector<std::string> files_behind_state(const common_params & params) {
    std::vector<std::string> files;
    add_model(files, params.model);
    add_model(files, params.speculative.draft.mparams);
    for (const common_adapter_lora_info & adapter : params.lora_adapters) {
        files.push_back(adapter.path);
    }
    for (const common_control_vector_load_info & vector : params.control_vectors) {
        files.push_back(vector.fname);
    }
    return files;
}

std::string setting_of_server(const common_params & params, const llama_context * target, const llama_context * draft) {
    std::ostringstream text;
    text << std::hexfloat;
    text << "layout " << slot_state_layout << '\n';
    text << arithmetic_of_process() << arithmetic_of(target) << arithmetic_of(draft);
    text << "KV " << params.cache_type_k << ' ' << params.cache_type_v << ' ' << params.swa_full << '\n';
    // A state that has been shifted only comes close to the one that its tokens give.
    text << "shift " << params.ctx_shift << '\n';
    add_drafting(text, params.speculative);
    for (const common_control_vector_load_info & vector : params.control_vectors) {
        text << "control " << vector.strength << ' ' << params.control_vector_layer_start << ' '
             << params.control_vector_layer_end << '\n';
    }
    for (const llama_model_kv_override & entry : params.kv_overrides) {
        add_override(text, entry);
    }
    return as_ascii(text.str());
}

std::string setting_of_request(const server_task & task, const std::vector<common_adapter_lora_info> & adapters) {
    std::ostringstream text;
    text << std::hexfloat;
    text << "reuse " << (task.params.n_cache_reuse > 0) << '\n';
    for (const common_adapter_lora_info & adapter : adapters) {
        text << "adapter " << adapter.scale << '\n';
    }
    return text.str();
}

}  // namespace expert_cache
