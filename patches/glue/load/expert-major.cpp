#include "load/expert-major.h"

#include "expert_arena.h"
#include "src/llama-impl.h"
#include "src/llama-model-loader.h"

#include <algorithm>
#include <numeric>
#include <sstream>

namespace expert_cache {
namespace {

constexpr size_t stride_grain = 512;

void require(bool holds, const char * key, const std::string & problem) {
    if (!holds) {
        throw std::runtime_error(format("expert-major file: siliangem.%s %s", key, problem.c_str()));
    }
}

int64_t find(const gguf_context * file, const char * key, gguf_type type) {
    const int64_t id = gguf_find_key(file, format("siliangem.%s", key).c_str());
    require(id >= 0, key, "is missing");
    require(gguf_get_kv_type(file, id) == type, key, format("is not of type %s", gguf_type_name(type)));
    return id;
}

// Any length if `count` is 0.
std::vector<uint32_t> numbers(const gguf_context * file, const char * key, size_t count) {
    const int64_t id     = find(file, key, GGUF_TYPE_ARRAY);
    const size_t  length = gguf_get_arr_n(file, id);
    require(gguf_get_arr_type(file, id) == GGUF_TYPE_UINT32, key, "is not an array of u32");
    require(count == 0 || length == count, key, format("has %zu items, not %zu", length, count));
    const auto * first = static_cast<const uint32_t *>(gguf_get_arr_data(file, id));
    return { first, first + length };
}

std::vector<std::string> part_names(const gguf_context * file) {
    std::istringstream       text(gguf_get_val_str(file, find(file, "part_names", GGUF_TYPE_STRING)));
    std::vector<std::string> names;
    for (std::string name; std::getline(text, name, ',');) {
        require(name == "gate" || name == "up" || name == "gate_up" || name == "down", "part_names",
                "names a part that is not known");
        require(std::count(names.begin(), names.end(), name) == 0, "part_names", "names " + name + " twice");
        names.push_back(name);
    }
    require(!names.empty(), "part_names", "is empty");
    return names;
}

}  // namespace

std::map<std::string, size_t> split_packed_experts(llama_model_loader & loader) {
    const gguf_context * file = loader.metadata;
    if (gguf_find_key(file, "siliangem.expert_major") < 0 ||
        !gguf_get_val_bool(file, find(file, "expert_major", GGUF_TYPE_BOOL))) {
        return {};
    }
    const size_t experts = gguf_get_val_u32(file, find(file, "n_experts", GGUF_TYPE_UINT32));
    const auto   names   = part_names(file);
    const auto   blocks  = numbers(file, "layer_index", 0);
    require(experts >= 1 && experts <= EXPERT_ARENA_MAX_EXPERTS_PER_LAYER, "n_experts", "is out of range");
    require(!blocks.empty() && blocks.size() <= EXPERT_ARENA_MAX_LAYERS, "layer_index", "has no layers, or too many");
    const size_t count   = blocks.size() * names.size();
    const auto   strides = numbers(file, "expert_bytes", blocks.size());
    const auto   sizes   = numbers(file, "part_bytes", count);
    const auto   types   = numbers(file, "part_types", count);
    const auto   widths  = numbers(file, "part_ne0", count);
    const auto   heights = numbers(file, "part_ne1", count);

    ggml_context * shapes =
        loader.contexts.emplace_back(ggml_init({ count * ggml_tensor_overhead(), nullptr, true })).get();
    std::map<std::string, size_t> stride_by_name;
    for (size_t layer = 0; layer < blocks.size(); ++layer) {
        const std::string where  = format("in layer %u", blocks[layer]);
        const auto        packed = loader.weights_map.extract(format("blk.%u.ffn_exps_packed.weight", blocks[layer]));
        require(!packed.empty(), "layer_index",
                format("lists layer %u twice, or it has no packed tensor", blocks[layer]));
        const auto & whole = packed.mapped();
        require(whole.tensor->type == GGML_TYPE_I8 && ggml_nbytes(whole.tensor) == experts * strides[layer],
                "expert_bytes", "times n_experts is not the size of the packed I8 tensor " + where);
        loader.n_elements -= ggml_nelements(whole.tensor);

        size_t used = 0, grain = stride_grain;
        for (size_t at = layer * names.size(); at < (layer + 1) * names.size(); used += sizes[at++]) {
            const auto type = ggml_type(std::min<uint32_t>(types[at], GGML_TYPE_COUNT));
            require(type != GGML_TYPE_COUNT && ggml_blck_size(type) != 0, "part_types", "has an unknown type " + where);
            require(widths[at] != 0 && widths[at] % ggml_blck_size(type) == 0, "part_ne0",
                    "does not suit its type " + where);
            const size_t row_bytes = ggml_row_size(type, widths[at]);
            require(sizes[at] != 0 && sizes[at] % row_bytes == 0 && sizes[at] / row_bytes == heights[at], "part_bytes",
                    "is not what part_types, part_ne0 and part_ne1 make " + where);
            auto part = whole;
            part.offs += used;
            part.tensor = ggml_new_tensor_3d(shapes, type, widths[at], heights[at], experts);
            ggml_format_name(part.tensor, "blk.%u.ffn_%s_exps.weight", blocks[layer], names[at % names.size()].c_str());
            require(loader.weights_map.emplace(part.tensor->name, part).second, "layer_index",
                    "lists a layer that also has standard experts, " + where);
            loader.n_elements += ggml_nelements(part.tensor);
            stride_by_name[part.tensor->name] = strides[layer];
            grain                             = std::lcm(grain, ggml_type_size(type));
        }
        require(strides[layer] >= used && strides[layer] % grain == 0, "expert_bytes",
                format("must be a multiple of %zu, and at least %zu, ", grain, used) + where);
    }
    for (const auto & [name, weight] : loader.weights_map) {
        require(name.find("ffn_exps_packed") == std::string::npos, "layer_index", "does not list " + name);
    }
    return stride_by_name;
}

}  // namespace expert_cache
