#include "device/start-check.h"

#include "base/library.h"

#include <algorithm>
#include <cstring>

namespace expert_cache {
namespace {

// Appends them. `seed` should differ from part to part.
void make_up(ggml_type type, size_t count, uint64_t seed, std::vector<uint8_t> & bytes) {
    bytes.resize(bytes.size() + count);
    check(expert_engine_make_up(type, seed, &bytes[bytes.size() - count], count));
}

// One token times one slot of a bank. Its operands are set beforehand, as that may wait for the whole device.
class slot_product {
  public:
    slot_product(ggml_backend_t                         device,
                 ggml_tensor *                          bank,
                 int32_t                                slot,
                 std::vector<ggml_backend_buffer_ptr> & buffers) :
        backend(device),
        owner(ggml_init({ 4 * ggml_tensor_overhead() + ggml_graph_overhead_custom(8, false), nullptr, true })) {
        ggml_tensor * input = ggml_new_tensor_1d(owner.get(), GGML_TYPE_F32, bank->ne[0]);
        ggml_tensor * ids   = ggml_new_tensor_1d(owner.get(), GGML_TYPE_I32, 1);
        // As in real graphs, the spare slot that ends the bank is left out.
        ggml_tensor * slots =
            ggml_view_3d(owner.get(), bank, bank->ne[0], bank->ne[1], bank->ne[2] - 1, bank->nb[1], bank->nb[2], 0);
        result = ggml_mul_mat_id(owner.get(), slots, input, ids);
        graph  = ggml_new_graph_custom(owner.get(), 8, false);
        ggml_build_forward_expand(graph, result);
        is_allocated = buffers.emplace_back(ggml_backend_alloc_ctx_tensors(owner.get(), backend)) != nullptr;
        if (is_allocated) {
            std::vector<uint8_t> values;
            make_up(input->type, ggml_nbytes(input), 0, values);
            ggml_backend_tensor_set(input, values.data(), 0, values.size());
            ggml_backend_tensor_set(ids, &slot, 0, sizeof(slot));
        }
    }

    bool is_supported() const { return ggml_backend_supports_op(backend, result); }

    // Empty on failure.
    std::vector<float> compute() const {
        if (!is_allocated || ggml_backend_graph_compute(backend, graph) != GGML_STATUS_SUCCESS) {
            return {};
        }
        std::vector<float> values(ggml_nelements(result));
        ggml_backend_tensor_get(result, values.data(), 0, ggml_nbytes(result));
        return values;
    }

  private:
    ggml_backend_t   backend;
    ggml_context_ptr owner;
    bool             is_allocated = false;
    ggml_tensor *    result       = nullptr;
    ggml_cgraph *    graph        = nullptr;
};

bool is_same_and_not_zero(const std::vector<float> & actual, const std::vector<float> & expected) {
    const bool has_signal = std::any_of(expected.begin(), expected.end(), [](float value) { return value != 0.0f; });
    return has_signal && actual.size() == expected.size() &&
           std::memcmp(actual.data(), expected.data(), expected.size() * sizeof(float)) == 0;
}

}  // namespace

std::string check_banks(expert_arena_tier *                    tier,
                        uint32_t                               schema,
                        ggml_backend_t                         backend,
                        const std::vector<ggml_tensor *> &     banks,
                        std::vector<ggml_backend_buffer_ptr> & buffers) {
    std::vector<uint8_t>            parts;
    std::vector<std::vector<float>> expected;
    std::vector<slot_product>       from_last_slot;
    for (ggml_tensor * bank : banks) {
        make_up(bank->type, bank->nb[2], parts.size(), parts);
        const slot_product & product = from_last_slot.emplace_back(backend, bank, bank->ne[2] - 2, buffers);
        // No batch runs from such banks.
        if (!product.is_supported()) {
            return "";
        }
        ggml_backend_tensor_set(bank, &parts[parts.size() - bank->nb[2]], 0, bank->nb[2]);
        expected.push_back(slot_product(backend, bank, 0, buffers).compute());
    }
    uint32_t slot = 0;
    if (expert_arena_tier_trial(tier, schema, parts.data(), parts.size(), &slot) != EXPERT_ARENA_OK) {
        return expert_arena_last_error();
    }
    GGML_ASSERT(slot == banks[0]->ne[2] - 2);
    // The last part has had the least time to arrive.
    for (size_t part = banks.size(); part > 0; --part) {
        if (!is_same_and_not_zero(from_last_slot[part - 1].compute(), expected[part - 1])) {
            return std::string("an expert that was uploaded into ") + banks[part - 1]->name +
                   " gave another result than the same bytes set by the back end itself";
        }
    }
    return "";
}

}  // namespace expert_cache
