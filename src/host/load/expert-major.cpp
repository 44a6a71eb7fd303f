#include "load/expert-major.h"

#include "expert_arena.h"
#include "src/llama-impl.h"
#include "src/llama-model-loader.h"

#include <algorithm>
#include <numeric>
#include <sstream>

namespace expert_cache {
namespace {

// A stride is a multiple of this, and of each part's block size.
constexpr size_t stride_alignment = 512;

// The file's siliangem.* keys.
struct metadata {
    size_t                   experts;
    std::vector<std::string> part_names;

    // By layer.
    std::vector<uint32_t> blocks;
    std::vector<uint32_t> strides;

    // By layer, then by part.
    std::vector<uint32_t> part_bytes;
    std::vector<uint32_t> types;
    std::vector<uint32_t> widths;
    std::vector<uint32_t> heights;
};

void require(bool holds, const char * key, const std::string & problem) {
    if (!holds) {
        throw std::runtime_error(format("expert-major file: siliangem.%s %s", key, problem.c_str()));
    }
}

int64_t find_key(const gguf_context * file, const char * key, gguf_type type) {
    const int64_t id = gguf_find_key(file, format("siliangem.%s", key).c_str());
    require(id >= 0, key, "is missing");
    require(gguf_get_kv_type(file, id) == type, key, format("is not of type %s", gguf_type_name(type)));
    return id;
}

std::vector<uint32_t> read_numbers(const gguf_context * file, const char * key) {
    const int64_t id = find_key(file, key, GGUF_TYPE_ARRAY);
    require(gguf_get_arr_type(file, id) == GGUF_TYPE_UINT32, key, "is not an array of u32");
    const auto * first = static_cast<const uint32_t *>(gguf_get_arr_data(file, id));
    return { first, first + gguf_get_arr_n(file, id) };
}

std::vector<uint32_t> read_exactly(const gguf_context * file, const char * key, size_t count) {
    std::vector<uint32_t> numbers = read_numbers(file, key);
    require(numbers.size() == count, key, format("has %zu items, not %zu", numbers.size(), count));
    return numbers;
}

std::vector<std::string> read_part_names(const gguf_context * file) {
    std::istringstream       text(gguf_get_val_str(file, find_key(file, "part_names", GGUF_TYPE_STRING)));
    std::vector<std::string> names;
    for (std::string name; std::getline(text, name, ',');) {
        const bool is_known = name == "gate" || name == "up" || name == "gate_up" || name == "down";
        require(is_known, "part_names", "names a part that is not known");
        require(std::count(names.begin(), names.end(), name) == 0, "part_names", "names " + name + " twice");
        names.push_back(name);
    }
    require(!names.empty(), "part_names", "is empty");
    return names;
}

bool is_expert_major(const gguf_context * file) {
    if (gguf_find_key(file, "siliangem.expert_major") < 0) {
        return false;
    }
    return gguf_get_val_bool(file, find_key(file, "expert_major", GGUF_TYPE_BOOL));
}

metadata read_metadata(const gguf_context * file) {
    metadata keys;
    keys.experts    = gguf_get_val_u32(file, find_key(file, "n_experts", GGUF_TYPE_UINT32));
    keys.part_names = read_part_names(file);
    keys.blocks     = read_numbers(file, "layer_index");

    const size_t layers = keys.blocks.size();
    require(keys.experts >= 1 && keys.experts <= EXPERT_ARENA_MAX_EXPERTS_PER_LAYER, "n_experts", "is out of range");
    require(layers >= 1 && layers <= EXPERT_ARENA_MAX_LAYERS, "layer_index", "has no layers, or too many");

    const size_t parts = layers * keys.part_names.size();
    keys.strides       = read_exactly(file, "expert_bytes", layers);
    keys.part_bytes    = read_exactly(file, "part_bytes", parts);
    keys.types         = read_exactly(file, "part_types", parts);
    keys.widths        = read_exactly(file, "part_ne0", parts);
    keys.heights       = read_exactly(file, "part_ne1", parts);
    return keys;
}

// The standard tensor for entry `index` of the lists of parts.
ggml_tensor * make_part(ggml_context * shapes, const metadata & keys, size_t index, const std::string & where) {
    // The numbers of types that ggml has removed have a block size of zero.
    const bool is_known = keys.types[index] < GGML_TYPE_COUNT && ggml_blck_size(ggml_type(keys.types[index])) != 0;
    require(is_known, "part_types", "has an unknown type " + where);

    const ggml_type type   = ggml_type(keys.types[index]);
    const uint32_t  width  = keys.widths[index];
    const uint32_t  height = keys.heights[index];
    require(width != 0 && width % ggml_blck_size(type) == 0, "part_ne0", "does not suit its type " + where);

    // Divided, since the product could overflow.
    const size_t bytes     = keys.part_bytes[index];
    const size_t row_bytes = ggml_row_size(type, width);
    require(bytes != 0 && bytes % row_bytes == 0 && bytes / row_bytes == height, "part_bytes",
            "is not what part_types, part_ne0 and part_ne1 make " + where);
    return ggml_new_tensor_3d(shapes, type, width, height, keys.experts);
}

void split_layer(llama_model_loader & loader,
                 ggml_context *       shapes,
                 const metadata &     keys,
                 size_t               layer,
                 expert_strides &     strides) {
    const uint32_t    block  = keys.blocks[layer];
    const size_t      stride = keys.strides[layer];
    const std::string where  = format("in layer %u", block);

    const auto removed = loader.weights_map.extract(format("blk.%u.ffn_exps_packed.weight", block));
    require(!removed.empty(), "layer_index", format("lists layer %u twice, or it has no packed tensor", block));
    const auto & packed = removed.mapped();
    require(packed.tensor->type == GGML_TYPE_I8 && ggml_nbytes(packed.tensor) == keys.experts * stride, "expert_bytes",
            "times n_experts is not the size of the packed I8 tensor " + where);
    loader.n_elements -= ggml_nelements(packed.tensor);

    size_t used_bytes = 0;
    size_t alignment  = stride_alignment;
    for (size_t part = 0; part < keys.part_names.size(); ++part) {
        const size_t  index  = layer * keys.part_names.size() + part;
        ggml_tensor * tensor = make_part(shapes, keys, index, where);
        ggml_format_name(tensor, "blk.%u.ffn_%s_exps.weight", block, keys.part_names[part].c_str());
        require(loader.weights_map.count(tensor->name) == 0, "layer_index",
                "lists a layer that also has standard experts, " + where);

        auto weight   = packed;
        weight.tensor = tensor;
        weight.offs += used_bytes;
        loader.weights_map.emplace(tensor->name, weight);
        loader.n_elements += ggml_nelements(tensor);
        strides[tensor->name] = stride;

        used_bytes += keys.part_bytes[index];
        alignment = std::lcm(alignment, ggml_type_size(tensor->type));
    }
    require(stride >= used_bytes && stride % alignment == 0, "expert_bytes",
            format("must be a multiple of %zu, and at least %zu, ", alignment, used_bytes) + where);
}

}  // namespace

expert_strides split_packed_experts(llama_model_loader & loader) {
    if (!is_expert_major(loader.metadata)) {
        return {};
    }
    const metadata keys = read_metadata(loader.metadata);

    ggml_context * shapes = ggml_init({ keys.types.size() * ggml_tensor_overhead(), nullptr, true });
    loader.contexts.emplace_back(shapes);

    expert_strides strides;
    for (size_t layer = 0; layer < keys.blocks.size(); ++layer) {
        split_layer(loader, shapes, keys, layer, strides);
    }
    for (const auto & [name, weight] : loader.weights_map) {
        require(name.find("ffn_exps_packed") == std::string::npos, "layer_index", "does not list " + name);
    }
    return strides;
}

}  // namespace expert_cache
