#include "device/front.h"

#include "device/front-banks.h"
#include "src/llama-model-loader.h"

#include <algorithm>

namespace expert_cache {

front::front(const std::vector<ggml_tensor *> & tensors, llama_model_loader & loader) {
    const tensors_by_block blocks = group_by_block(tensors);
    context.reset(ggml_init({ (blocks.size() + front_bank_count) * ggml_tensor_overhead(), nullptr, true }));

    ggml_backend_buffer_t buffer = tensors[0]->buffer;
    char * const          base   = static_cast<char *>(ggml_backend_buffer_get_base(buffer));
    const size_t          bytes  = bank_bytes(ggml_backend_buffer_get_type(buffer), blocks);
    for (size_t index = 0; index < front_bank_count; ++index) {
        ggml_tensor * bank = ggml_new_tensor_1d(context.get(), GGML_TYPE_I8, bytes);
        ggml_backend_tensor_alloc(buffer, bank, base + index * bytes);
        banks.push_back(bank);
    }
    for (const auto & [block, layer] : blocks) {
        add_layer(block, layer, loader);
    }

    marker_buffer.reset(ggml_backend_alloc_ctx_tensors_from_buft(context.get(), ggml_backend_cpu_buffer_type()));
    if (!marker_buffer) {
        throw std::bad_alloc();
    }
    ggml_backend_buffer_set_usage(marker_buffer.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
}

front::~front() {
    expert_arena_roller_free(roller);
}

// A layer's image is its tensors as they lie in its bank, on pages that no other image shares.
void front::add_layer(uint32_t block, const std::vector<ggml_tensor *> & tensors, llama_model_loader & loader) {
    const size_t bytes  = layer_bytes(bank_type(), tensors);
    char * const memory = image_memory.emplace_back(bytes + 2 * page_bytes).data();
    char * const image  = memory + page_bytes - uintptr_t(memory) % page_bytes;
    for (const ggml_tensor * tensor : tensors) {
        const size_t offset = static_cast<char *>(tensor->data) - static_cast<char *>(tensors[0]->data);
        const auto & weight = loader.require_weight(tensor->name);
        llama_file & file   = *loader.files[weight.idx];
        file.seek(weight.offs, SEEK_SET);
        file.read_raw(image + offset, ggml_nbytes(tensor));
    }
    expert_arena_keep_resident(image, bytes);
    layers.push_back({ sizeof(expert_arena_rolled_layer), block, image, bytes });

    ggml_tensor * marker = ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, 1);
    ggml_format_name(marker, "front-%u", block);
    markers.push_back(marker);
}

ggml_tensor * front::marker_of(int block) const {
    for (size_t index = 0; index < layers.size(); ++index) {
        if (int(layers[index].block) == block) {
            return markers[index];
        }
    }
    return nullptr;
}

bool front::has_marker(const ggml_tensor * tensor) const {
    return std::find(markers.begin(), markers.end(), tensor) != markers.end();
}

void front::enter(session & experts, ggml_backend_t backend, const ggml_tensor * marker) {
    // A model's contexts share its banks, and each has back ends of its own.
    link.backend = backend;
    if (roller == nullptr) {
        const expert_arena_device device = link.describe();
        experts.note(expert_arena_roller_new(experts.arena, &device, layers.data(), layers.size(), &roller));
    }
    if (roller != nullptr) {
        const size_t index = std::find(markers.begin(), markers.end(), marker) - markers.begin();
        experts.note(expert_arena_roller_enter(roller, index));
    }
}

}  // namespace expert_cache
